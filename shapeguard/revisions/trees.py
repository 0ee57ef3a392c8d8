"""Exported packages in the cache. Each is checked against its digest before use, so a damaged one is made again."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from shapeguard.core.errors import UnfinishedError
from shapeguard.core.revision import Revision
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
    def __init__(self, folder: Path, package: str) -> None:
        self._folder, self._package = folder, package
        self._ready: dict[str, Path] = {}

    def folder(self, revision: Revision) -> Path:
        """A folder that holds the revision's package."""
        assert revision.content is not None
        if revision.content not in self._ready:
            home = self._folder / re.sub(r"[^\w.]", "-", f"{self._package}-{revision.content}")
            self._ready[revision.content] = self._intact(home) or self._export(revision, home)
            touch(home)
        return self._ready[revision.content]

    def _intact(self, home: Path) -> Path | None:
        # A copy is named by its digest and is never repaired in place, as another run may be reading it.
        copies = home.glob("[0-9a-f]*")
        return next((path.resolve() for path in copies if path.name.startswith(digest(path / self._package))), None)

    def _export(self, revision: Revision, home: Path) -> Path:
        home.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=home, prefix="."))
        try:
            revision.export(draft / self._package)
            return draft.rename(home / (digest(draft / self._package) + draft.name)).resolve()
        finally:
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(draft)
