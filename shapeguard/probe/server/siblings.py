"""Finds the modules that a package under test imports from outside its copy, and that its repository may hold."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Iterator, Sequence

from ..protocol.messages import PackageCopy
from ..tracking.inputs import Watcher, module_attribute
from ..tracking.owners import is_installed, is_own

_IMPORT = re.compile(
    r"""(?:^|[;:])\s*(?:from\s+(\w+)[\w.]*\s+import\b|import\s+([\w.,\s]+))"""
    r"""|(?:import_module|__import__)\(\s*["'](\w+)"""
)


def borrowed(watcher: Watcher, under_test: PackageCopy, packages: Sequence[PackageCopy]) -> tuple[str, ...]:
    """Return the files of those that are not installed. Add the places that a revision may have to `looked_for`.

    The watcher sees only the first import of a module, which may be the config's. So the package's sources are read.
    """
    roots = tuple(package.root + os.sep for package in packages)
    files = {name: module_attribute(sys.modules.get(name), "__file__") for name in watcher.modules}
    files = {name: path for name, path in files.items() if isinstance(path, str)}
    outside: dict[str, list[str]] = {}
    for name, path in files.items():
        if (top := name.partition(".")[0]) in watcher.imported and not path.startswith(roots) and not is_own(path):
            outside.setdefault(top, []).extend([] if is_installed(path) else [path])
    places = {name: os.path.relpath(os.path.join(under_test.folder, name), under_test.root) for name in outside}
    # For an installed module that the package itself has looked for, there is nothing to add.
    names = {name for name in outside if outside[name] or (under_test.name, places[name]) not in watcher.looked_for}
    if names:
        own = (path for path in files.values() if path.startswith(under_test.root + os.sep))
        names &= {name for path in own for name in _imported_by(path)}
    watcher.looked_for.update((under_test.name, places[name] + suffix) for name in names for suffix in ("", ".py"))
    return tuple(sorted(path for name in names for path in outside[name]))


def _imported_by(path: str) -> Iterator[str]:
    """Yield the top-level modules that a file's absolute imports name."""
    source = Path(path).read_text(encoding="utf-8", errors="replace") if path.endswith(".py") else ""
    for line in source.splitlines():
        for groups in _IMPORT.findall(line) if "import" in line else ():
            yield from re.findall(r"(?:^|,)\s*(\w+)", "".join(groups))
