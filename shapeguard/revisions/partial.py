"""Picks the part of a checkout that builds need, where the checkout's top is the package, as in i6_experiments.

Such a repository holds the work of a whole group, and a config needs little of it. A copy has the paths that builds
have asked for, and the modules that these name, and so on. The names are only a guess that saves rounds: a build that
asks for anything else which the checkout has is thrown away, and is repeated with it.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator

from shapeguard.probe.protocol.messages import LISTING
from shapeguard.revisions.layout import Files, Layout, Links, ancestors, real_path

_FROM_IMPORT = re.compile(r"\bfrom[ \t]+(\.*)([\w.]*)[ \t]+import[ \t]*(\([^)]*\)|[^\n]*)")


class Parts:
    def __init__(self, package: str) -> None:
        self._package = package
        self._named: dict[tuple[str, str | None], set[str]] = {}
        """The paths that a module names, by its own path and its blob. Most commits edit few modules."""

    def layout(self, files: Files, asked_for: Iterable[str]) -> Layout:
        links, taken, seen = Links(files), set[str](), set[str]()
        pending = {"", *(path for wanted in asked_for for path in _meant_by(files, wanted))}
        while pending:
            pending |= {folder for path in pending for folder in ancestors(path)}
            pending = {*pending, *(posixpath.join(path, "__init__.py") for path in pending)} - seen
            seen |= pending
            found = {path: real for path in sorted(pending) if (real := links.resolve(path)) is not None}
            links.passed.update(real for real in found.values() if files.kind(real) == "folder")
            regular = {path: real for path, real in found.items() if files.kind(real) == "file"}
            taken.update(regular.values())
            pending = self._named_by(files, {path: real for path, real in regular.items() if path.endswith(".py")})
        return links.layout("", taken)

    def _named_by(self, files: Files, modules: dict[str, str]) -> set[str]:
        """Return the paths that modules name. Each is given by its path, and by where that leads."""
        keys = {real: (path, files.blob(real)) for path, real in modules.items()}
        unread = [real for real, key in keys.items() if key[1] is None or key not in self._named]
        for real, source in zip(unread, files.read(unread) if unread else (), strict=True):
            self._named[keys[real]] = named_in(source, self._package, keys[real][0])
        return {path for key in keys.values() for path in self._named[key]}


def named_in(source: bytes, package: str, own_path: str | None = None) -> set[str]:
    """Return the paths of the package's modules that a Python file may name, in imports or in strings."""
    text = source.decode(errors="replace")
    names = [name.split(".") for name in re.findall(rf"\b{package}\.([\w.]+)", text)]
    for dots, module, items in _FROM_IMPORT.findall(text):
        parts = list(filter(None, module.split(".")))
        if dots and own_path is not None:
            parts = [package, *own_path.split("/")[: -len(dots)], *parts]
        if parts[:1] == [package]:
            names += ([*parts[1:], item] for item in ("", *re.findall(r"\w+", items)))
    stems = {"/".join(parts[:end]).rstrip("/") for parts in names for end in range(1, len(parts) + 1)}
    return {stem + suffix for stem in stems if stem for suffix in ("", ".py")}


def exists(files: Files, wanted: str) -> bool:
    """Return whether a checkout has anything for a path that a build has asked for."""
    links = Links(files)
    return any(links.resolve(path) is not None or links.leads_out for path in _meant_by(files, wanted))


def _meant_by(files: Files, wanted: str) -> Iterator[str]:
    """Yield a path with its compiled modules, or for a listing all that lies directly in the folder."""
    folder, name = posixpath.split(wanted)
    real = real_path(files, folder)
    if {".git", "__pycache__"}.isdisjoint(wanted.split("/")):
        yield wanted
        for other in files.names(real) if real is not None and files.kind(real) == "folder" else ():
            if name == LISTING or (other.startswith(name + ".") and other.endswith(".so")):
                yield posixpath.join(folder, other)
