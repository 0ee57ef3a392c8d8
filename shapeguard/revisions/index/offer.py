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

    def is_same_file(self, other: "Offer") -> bool | None:
        """Return whether the two have the same content. None means that their names differ, or a hash is unknown."""
        if self.link.filename != other.link.filename:
            return None
        ours, theirs = self._sha256(), other._sha256()
        return ours == theirs if ours and theirs else None

    def _sha256(self) -> str | None:
        stated = (self.link.hash_option or {}).get("sha256")
        if not stated and self.link.is_file and self.link.file_path.is_file():
            return hashlib.sha256(self.link.file_path.read_bytes()).hexdigest()
        return stated[0] if stated else None
