"""One release as one index offers it."""

import hashlib
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import Version

from shapeguard.revisions.index.settings import Index

if TYPE_CHECKING:
    from unearth import Link


class Offer(NamedTuple):
    source: Index
    version: Version
    link: "Link"
    fits: bool
    """Whether the file is for the interpreter and the platform that build."""

    @property
    def is_regular(self) -> bool:
        """Whether an installer would pick the release without being asked for it by name."""
        return not self.version.is_prerelease and not self.link.is_yanked

    def has_file_of(self, other: "Offer") -> bool:
        """Return whether the two are known to be the same file."""
        return self.link.filename == other.link.filename and (self._sha256() or "unknown") == other._sha256()

    def _sha256(self) -> str | None:
        stated = (self.link.hash_option or {}).get("sha256")
        if not stated and self.link.is_file and self.link.file_path.is_file():
            return hashlib.sha256(self.link.file_path.read_bytes()).hexdigest()
        return stated[0] if stated else None
