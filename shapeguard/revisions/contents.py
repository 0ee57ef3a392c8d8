"""Lists what a copy of a package holds, so that two copies can be compared without reading what they share."""

import hashlib
import posixpath
from collections.abc import Callable, Mapping
from typing import NamedTuple

FOLDER, LINK = "folder", "link to "


class Contents(NamedTuple):
    ids: Mapping[str, str]
    """For each path: `FOLDER`, `LINK` with its target, or the name that git has for a file's content."""
    read: Callable[[str], bytes]

    def is_module(self, path: str) -> bool:
        return path.endswith(".py") and not self.ids.get(path, FOLDER).startswith((FOLDER, LINK))

    def seen_from(self, folder: str) -> "Contents":
        """Return the contents with their paths relative to one of their folders."""
        if not folder:
            return self
        paths = {posixpath.relpath(path, folder): path for path in self.ids}
        return Contents({new: self.ids[old] for new, old in paths.items()}, lambda path: self.read(paths[path]))

    def inside(self, folder: str) -> "Contents":
        """Return the contents as they are after a move into a folder."""
        ids = {posixpath.join(folder, path): name for path, name in self.ids.items()}
        return Contents({folder: FOLDER, **ids}, lambda path: self.read(path.removeprefix(folder + "/")))


def blob_name(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
