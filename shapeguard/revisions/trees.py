"""Exports packages into the cache. Each copy is checked against its digest before use, and replaced if damaged."""

import contextlib
import re
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from shapeguard.core.errors import UntestableError
from shapeguard.core.revision import Package
from shapeguard.revisions.contents import Contents
from shapeguard.revisions.disk import DiskFiles
from shapeguard.system.files import touch

Export = Callable[[Path], None]
"""Writes a package's files into a folder that does not exist yet, and that stands for the top of its checkout."""
Foresee = Callable[[], Contents | None]
"""Returns what an export would write, if that is known without making it."""


class Trees:
    def __init__(self, folder: Path) -> None:
        self.home = folder
        self._exporters: dict[Package, Export] = {}
        self._foreseers: dict[Package, Foresee | None] = {}
        self._locks: dict[Package, threading.Lock] = {}
        self._ready: dict[Package, Path] = {}

    def add(self, package: Package, export: Export, foresee: Foresee | None = None) -> Package:
        self._exporters[package], self._foreseers[package] = export, foresee
        return package

    def root(self, package: Package) -> Path:
        """Return the folder that holds the package's files, exporting them on first use."""
        with self._locks.setdefault(package, threading.Lock()):
            home = self.home / _home(package.name, str(package.content))
            # A session may last long enough for another run to evict a copy.
            if package not in self._ready or not self._ready[package].exists():
                self._ready[package] = (_intact_copy(home) or self._export(package, home)).resolve()
            touch(home)
        return self._ready[package]

    def folder(self, package: Package) -> Path:
        """Return the folder to import the package from."""
        return self.root(package) / package.parent

    def contents(self, package: Package) -> Contents:
        """Return what the package's copy holds, as seen from the folder that it is imported from."""
        foresee = self._foreseers.get(package)
        return ((foresee and foresee()) or DiskFiles(self.root(package)).contents()).seen_from(package.parent)

    def last_used(self, name: str, prefix: str) -> Path | None:
        """Return the root of the most recently used copy of a package whose content starts with `prefix`."""
        return next(filter(None, map(_intact_copy, self._homes(_home(name, prefix) + "*"))), None)

    def used_lately(self, package: Package, count: int) -> list[Package]:
        """Return other versions of a package's source that have a copy, the most recently used first."""
        stem = _home(package.name, "")
        found = (home.name.removeprefix(stem) for home in self._homes(stem + "[0-9a-f]" * 40))
        return [package._replace(content=content) for content in found if content != package.content][:count]

    def _homes(self, pattern: str) -> list[Path]:
        used = {}
        for home in self.home.glob(pattern):
            # Another run may be evicting it.
            with contextlib.suppress(OSError):
                used[home] = home.stat().st_mtime
        return sorted(used, key=used.__getitem__, reverse=True)

    def _export(self, package: Package, home: Path) -> Path:
        if package not in self._exporters:
            raise UntestableError("its copy in the cache is damaged")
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
