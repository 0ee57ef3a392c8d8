"""Finds the edits between two copies of a package, file by file."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from shapeguard.core.results import CodeNotRun
from shapeguard.examine.edits import Coverage, Edit, edits_in

_PROSE = ".md", ".rst", ".txt", ".pyi"
# Packaging writes these anew for each release.
_GENERATED = re.compile(r"(^|/)_*(version|setup_info_generated)_*\.py$")


class PackageEdits:
    def __init__(self, before: Path, after: Path, package: str) -> None:
        """`before` and `after` are the folders that the package is imported from."""
        self._folders, self._package = (before, after), package
        self._edits: dict[str, list[Edit]] = {}

    @cached_property
    def files(self) -> list[str]:
        """The files that differ, without documents."""
        paths = ((folder, path) for folder in self._folders for path in (folder / self._package).rglob("*"))
        names = {path.relative_to(folder).as_posix() for folder, path in paths if path.is_file()}
        relevant = (name for name in names if not name.endswith(_PROSE) and not _GENERATED.search(name))
        return sorted(name for name in relevant if len(set(self._sources(name))) > 1)

    def of(self, file: str) -> list[Edit]:
        if file not in self._edits:
            self._edits[file] = edits_in(file, *self._sources(file)) if file.endswith(".py") else []
        return self._edits[file]

    def not_run(self, old: Coverage | None, new: Coverage) -> Iterator[CodeNotRun]:
        """Yield the edits that the builds with this coverage have not run."""
        for file in self.files:
            if not file.endswith(".py"):
                yield CodeNotRun(file, "", ())
            for edit in self.of(file):
                if lines := edit.lines_not_run(old, new):
                    yield CodeNotRun(file, edit.function, tuple(lines))

    def _sources(self, file: str) -> list[bytes]:
        return [(folder / file).read_bytes() if (folder / file).is_file() else b"" for folder in self._folders]
