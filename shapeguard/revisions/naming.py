"""Tells which package a clone holds."""

import posixpath

from shapeguard.core.revision import RETURNN
from shapeguard.revisions.layout import Files, places_of, real_path

_NO_PRODUCT = {"benchmarks", "demos", "doc", "docs", "examples", "scripts", "test", "tests", "tools"}


def packages_in(files: Files, clone: str) -> list[str]:
    """Return the names that the package of a checkout may have. `clone` is the name of the clone's folder."""
    if _is_returnn(files):
        return [RETURNN]
    if is_other_package(files) or _has_package(files, clone):
        return [clone]
    folders = (folder for folder in ("", "src") if files.kind(folder) == "folder")
    names = {name for folder in folders for name in files.names(folder) if name.isidentifier()} - _NO_PRODUCT
    return sorted(name for name in names if _has_package(files, name))


def is_other_package(files: Files) -> bool:
    """Return whether the top of a checkout is itself a package. That of RETURNN only looks like one."""
    return _has(files, "__init__.py") and not _is_returnn(files)


def _is_returnn(files: Files) -> bool:
    # i6_core is a package with a part named returnn.
    is_whole = not _has(files, "__init__.py") or _has(files, f"{RETURNN}/log.py")
    return _has(files, "rnn.py") or (is_whole and _has_package(files, RETURNN))


def _has_package(files: Files, name: str) -> bool:
    return any(_has(files, posixpath.join(place, "__init__.py")) for place in places_of(name))


def _has(files: Files, path: str) -> bool:
    return real_path(files, path) is not None
