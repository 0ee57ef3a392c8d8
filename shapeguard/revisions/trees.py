"""Exports packages into the cache. Each copy is checked against its digest before use, and replaced if damaged."""

import contextlib
import re
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from shapeguard.core.revision import Package
from shapeguard.revisions.disk import DiskFiles
from shapeguard.system.files import touch

Export = Callable[[Path], None]
"""Writes a package's files into a folder that does not exist yet, and that stands for the top of its checkout."""


class Trees:
    def __init__(self, folder: Path) -> None:
        self.home = folder
        self._exporters: dict[Package, Export] = {}
        self._locks: dict[Package, threading.Lock] = {}
        self._ready: dict[Package, Path] = {}

    def add(self, package: Package, export: Export) -> Package:
        self._exporters[package] = export
        return package

    def root(self, package: Package) -> Path:
        """Return the folder that holds the package's files, exporting them on first use."""
        with self._locks.setdefault(package, threading.Lock()):
            if package not in self._ready:
                home = self.home / _home(package.name, str(package.content))
                self._ready[package] = (_intact_copy(home) or self._export(package, home)).resolve()
                touch(home)
        return self._ready[package]

    def folder(self, package: Package) -> Path:
        """Return the folder to import the package from."""
        return self.root(package) / package.parent

    def last_used(self, name: str, prefix: str) -> Path | None:
        """Return the root of the most recently used copy of a package whose content starts with `prefix`."""
        homes = sorted(self.home.glob(_home(name, prefix) + "*"), key=lambda home: -home.stat().st_mtime)
        return next(filter(None, map(_intact_copy, homes)), None)

    def _export(self, package: Package, home: Path) -> Path:
        home.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=home, prefix="."))
        try:
            self._exporters[package](draft / "root")
            return (draft / "root").rename(home / (DiskFiles(draft / "root").digest() + draft.name))
        finally:
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(draft)


def _home(name: str, content: str) -> str:
    return re.sub(r"[^\w.]", "-", f"{name}-{content}")


def _intact_copy(home: Path) -> Path | None:
    # A copy is named by its digest and is never repaired in place, as another run may be reading it.
    return next((path for path in home.glob("[0-9a-f]*") if path.name.startswith(DiskFiles(path).digest())), None)
