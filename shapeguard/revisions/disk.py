"""A folder on disk that a package is taken from: a working tree, an installed package, or a copy of either."""

import hashlib
import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from shapeguard.core.errors import UnfinishedError
from shapeguard.revisions.contents import FOLDER, LINK, Contents, blob_name
from shapeguard.revisions.git import Git
from shapeguard.revisions.layout import FileKind, Layout

_NO_SOURCE = ("__pycache__", ".git")


class DiskFiles:
    """Implements `layout.Files`."""

    def __init__(self, top: Path, git: Git | None = None) -> None:
        self.top, self._git = top, git

    def kind(self, path: str) -> FileKind | None:
        full = os.path.join(self.top, path)
        if os.path.islink(full):
            return "link"
        return "folder" if os.path.isdir(full) else "file" if os.path.isfile(full) else None

    def is_tracked(self, path: str) -> bool:
        return bool(self._listed(path, "--cached", "--recurse-submodules"))

    def parts(self, path: str) -> list[str]:
        tracked = self._listed(path, "--cached", "--recurse-submodules")
        # A name with a slash at its end is another repository.
        new = (name for name in self._listed(path, "--others", "--exclude-standard") if not name.endswith("/"))
        return [*tracked, *new]

    def _listed(self, path: str, *options: str) -> list[str]:
        return (
            self._git.records("ls-files", "-z", *options, "--", f":(literal){path}" if path else ".")
            if self._git
            else []
        )

    def link_target(self, link: str) -> str:
        return os.readlink(self.top / link)

    def links_below(self, folder: str) -> Iterator[str]:
        return (path for path, kind in self._walk([folder]) if kind == "link")

    def names(self, folder: str) -> list[str]:
        return sorted(name for name in os.listdir(self.top / folder) if name not in _NO_SOURCE)

    def read(self, paths: Sequence[str]) -> list[bytes]:
        return [(self.top / path).read_bytes() for path in paths]

    def blob(self, path: str) -> None:
        return None

    def has_python(self, folder: str) -> bool:
        return any(path.endswith(".py") for path, _ in self._walk([folder]))

    def digest(self, paths: Iterable[str] = ("",)) -> str:
        total = hashlib.sha256()
        for path, kind in self._walk(paths):
            content = (self.top / path).read_bytes() if kind == "file" else b""
            target = self.link_target(path) if kind == "link" else ""
            total.update(os.fsencode(f"{kind} {path}\0{target}\0") + hashlib.sha256(content).digest())
        return total.hexdigest()[:40]

    def contents(self) -> Contents:
        def name(path: str, kind: FileKind) -> str:
            return (
                blob_name(read(path)) if kind == "file" else LINK + self.link_target(path) if kind == "link" else FOLDER
            )

        def read(path: str) -> bytes:
            return (self.top / path).read_bytes()

        return Contents({path: name(path, kind) for path, kind in self._walk(self.names(""))}, read)

    def copy(self, layout: Layout, expected: str, root: Path) -> None:
        """Copy files that the user may be editing, so that the state with the `expected` digest holds for a run."""
        for path, kind in self._walk(layout.paths):
            (root / path if kind == "folder" else (root / path).parent).mkdir(parents=True, exist_ok=True)
            if kind != "folder":
                shutil.copy(self.top / path, root / path, follow_symlinks=False)
        if DiskFiles(root).digest(layout.paths) != expected:
            raise UnfinishedError(f"a file in {self.top} was edited during this run. Run the command again.")
        layout.complete(root)

    def _walk(self, paths: Iterable[str]) -> Iterator[tuple[str, FileKind]]:
        """Yield the paths and all that lies in them, in a fixed order and without following links."""
        for path in paths:
            if kind := self.kind(path):
                yield path, kind
            if kind == "folder":
                yield from self._walk(posixpath.join(path, name) for name in self.names(path))
