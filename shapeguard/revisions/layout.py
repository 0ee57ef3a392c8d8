"""Picks the part of a checkout that a package needs: its folder, and all that its symbolic links lead to.

Paths are relative to the top of the checkout, which is itself the empty path.
"""

import os
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from shapeguard.core.revision import RETURNN

FileKind = Literal["file", "folder", "link"]
_MOST_LINKS = 40


class Files(Protocol):
    """A checkout, on disk or in a commit. No path that it is asked about leads through a link."""

    top: Path

    def kind(self, path: str) -> FileKind | None: ...

    def link_target(self, link: str) -> str: ...

    def links_below(self, folder: str) -> Iterable[str]: ...

    def names(self, folder: str) -> Iterable[str]:
        """Return the names of what lies directly in a folder."""

    def read(self, paths: Sequence[str]) -> list[bytes]:
        """Return the content of each file, without checking it out."""

    def blob(self, path: str) -> str | None:
        """Return git's name for a file's content, if that is known without reading it."""

    def has_python(self, folder: str) -> bool:
        """Return whether there is a Python file at any depth."""

    def is_tracked(self, path: str) -> bool: ...

    def parts(self, path: str) -> list[str]:
        """Return the paths that make up a file or folder, leaving out what git ignores."""


class NoPackageError(Exception):
    """A checkout has no package of the given name. The message is empty, or says why it is not just absent."""


@dataclass(frozen=True)
class Layout:
    place: str
    """The path under which the package is imported. It is empty for a package that is the top."""
    paths: tuple[str, ...]
    """The files, links and whole folders to take. None lies in another."""
    passed: tuple[str, ...] = ()
    """Folders that have to exist without their content, as when a link leads through them."""
    relinked: tuple[tuple[str, str], ...] = ()
    """The links that are absolute or leave the checkout, each with a target that holds in a copy."""

    def complete(self, root: Path) -> None:
        """Make the links work in a folder into which the `paths` have been written."""
        for folder in self.passed:
            (root / folder).mkdir(parents=True, exist_ok=True)
        for link, target in self.relinked:
            # With core.symlinks=false, git writes a file.
            if (root / link).is_symlink():
                (root / link).unlink()
                (root / link).symlink_to(target)


def places_of(name: str) -> tuple[str, str]:
    """Return the places in a checkout at which a package may be."""
    return f"src/{name}", name


def find_package(files: Files, name: str) -> str:
    """Return the place of a package. A folder that a move has left behind is not it."""
    places: dict[str, str] = {}
    for place in places_of(name):
        folder = real_path(files, place)
        if folder is not None and files.kind(folder) == "folder":
            places[folder] = place
    candidates = [folder for folder in places if files.kind(posixpath.join(folder, "__init__.py"))]
    # Many projects keep their configs in a folder with RETURNN's name.
    if not candidates and name != RETURNN:
        candidates = [folder for folder in places if files.has_python(folder)]
    if len(candidates) > 1:
        candidates = [folder for folder in candidates if files.is_tracked(folder)] or candidates
    if len(candidates) != 1:
        raise NoPackageError(f"both {name}/ and src/{name}/ could be the package" if candidates else "")
    return places[candidates[0]]


def layout_of(files: Files, place: str, beside: Iterable[str] = ()) -> Layout:
    """Return what to take for the package at `place`, and for those of the paths `beside` it that exist."""
    links, taken = Links(files), set[str]()
    pending = [place]
    for wanted in beside:
        if exists(files, wanted):
            pending += files.parts(str(links.resolve(wanted)))
    for wanted in pending:
        path = links.resolve(wanted)
        if path is not None and not _lies_in(path, taken):
            taken.add(path)
            if files.kind(path) == "folder":
                pending += files.links_below(path)
    return links.layout(place, taken)


def real_path(files: Files, path: str) -> str | None:
    """Return a path without links, or None if it leads nowhere or out of the checkout."""
    return Links(files).resolve(path)


def exists(files: Files, path: str) -> bool:
    """Return whether a path leads to a file or folder that git does not ignore."""
    real = real_path(files, path)
    return real is not None and bool(files.parts(real))


def ancestors(path: str) -> list[str]:
    """Return the folders that hold a path, innermost first."""
    folder = posixpath.dirname(path)
    return [folder, *ancestors(folder)] if path else []


def _lies_in(path: str, paths: set[str]) -> bool:
    return not paths.isdisjoint([path, *ancestors(path)])


class Links:
    """Follows links as the operating system does, and remembers what it has come across."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self.targets: dict[str, str] = {}
        self.passed: set[str] = set()
        self.leads_out = False
        """Whether a link has led out of the checkout."""

    def resolve(self, path: str) -> str | None:
        """Return the path without links, or None if it leads nowhere or out of the checkout."""
        current, pending, followed = "", path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name in ("", "."):
                continue
            if name == "..":
                if not current:
                    return None
                self.passed.add(current)
                current = posixpath.dirname(current)
                continue
            inner = posixpath.join(current, name)
            kind = self._files.kind(inner)
            if kind == "link":
                followed += 1
                target = self.targets[inner] = self._target(inner)
                self.leads_out |= os.path.isabs(target)
                if followed > _MOST_LINKS or os.path.isabs(target):
                    return None
                pending += target.split("/")[::-1]
            elif kind is None or (pending and kind == "file"):
                return None
            else:
                current = inner
        return current

    def layout(self, place: str, taken: set[str]) -> Layout:
        """Return the layout with the files and whole folders `taken`, and with all that was come across."""
        taken = taken | self.targets.keys()
        paths = sorted(path for path in taken if not path or not _lies_in(posixpath.dirname(path), taken))
        passed = sorted(folder for folder in self.passed if not _lies_in(folder, taken))
        relinked = sorted(item for item in self.targets.items() if item[1] != self._files.link_target(item[0]))
        return Layout(place, tuple(paths), tuple(passed), tuple(relinked))

    def _target(self, link: str) -> str:
        """Return a link's target: relative if it ends in the checkout, so that a copy uses its own files."""
        target, top, folder = self._files.link_target(link), self._files.top, posixpath.dirname(link)
        if posixpath.normpath(posixpath.join(folder, target)).split("/")[0] not in ("", ".."):
            return target
        full = Path(os.path.normpath(top / folder / target))
        for start in reversed([full, *full.parents]):
            if os.path.realpath(start) == str(top):
                return os.path.relpath(top / full.relative_to(start), top / folder)
        return str(full)
