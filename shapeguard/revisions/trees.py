"""Exports packages into the cache. Each copy is checked against its digest before use, and replaced if damaged."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from shapeguard.core.errors import UnfinishedError
from shapeguard.core.revision import Package
from shapeguard.system.files import touch

_NO_SOURCE = ("__pycache__", ".git")


def digest(package: Path) -> str:
    total = hashlib.sha256()
    for folder, folders, names in os.walk(package, followlinks=True):
        folders[:] = sorted(name for name in folders if name not in _NO_SOURCE)
        for path in (Path(folder, name) for name in sorted(names) if name not in _NO_SOURCE):
            if path.is_file():
                total.update(os.fsencode(path.relative_to(package)) + hashlib.sha256(path.read_bytes()).digest())
    return total.hexdigest()[:40]


def copy(package: Path, expected: str, target: Path) -> None:
    """Copy a folder that the user may be editing, so that one state of it holds for a whole run."""
    shutil.copytree(
        package,
        target,
        ignore=lambda folder, names: [n for n in names if n in _NO_SOURCE or not Path(folder, n).exists()],
        copy_function=shutil.copyfile,
    )
    if digest(target) != expected:
        raise UnfinishedError(f"{package} was edited during this run. Run the command again.")


class Trees:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._exporters: dict[Package, Callable[[Path], None]] = {}
        self._ready: dict[Package, Path] = {}

    def add(self, package: Package, export: Callable[[Path], None]) -> Package:
        self._exporters[package] = export
        return package

    def folder(self, package: Package) -> Path:
        """Return a folder to import the package from, exporting it on first use."""
        if package not in self._ready:
            home = self._folder / re.sub(r"[^\w.]", "-", f"{package.name}-{package.content}")
            # A copy is named by its digest and is never repaired in place, as another run may be reading it.
            intact = (path for path in home.glob("[0-9a-f]*") if path.name.startswith(digest(path / package.name)))
            self._ready[package] = (next(intact, None) or self._export(package, home)).resolve()
            touch(home)
        return self._ready[package]

    def _export(self, package: Package, home: Path) -> Path:
        home.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=home, prefix="."))
        try:
            self._exporters[package](draft / package.name)
            return draft.rename(home / (digest(draft / package.name) + draft.name))
        finally:
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(draft)
