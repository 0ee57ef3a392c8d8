"""Finds the edits between two copies of a package, file by file. They are cached, as parsing takes seconds."""

import functools
import hashlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from shapeguard.core.results import CodeNotRun
from shapeguard.examine import edits
from shapeguard.examine.edits import Coverage, Edit
from shapeguard.runner import outline
from shapeguard.system.store import Store

_PROSE = ".md", ".rst", ".txt", ".pyi"
# Packaging writes these anew for each release.
_GENERATED = re.compile(r"(^|/)_*(version|setup_info_generated)_*\.py$")
_ENCODER = msgspec.json.Encoder(enc_hook=lambda lines: (lines.start, lines.stop))
_DECODER = msgspec.json.Decoder(list[Edit], dec_hook=lambda _, ends: range(*ends))


class PackageEdits:
    def __init__(self, before: Path, after: Path, package: str, store: Store) -> None:
        """`before` and `after` are the folders that the package is imported from."""
        self._folders, self._package, self._store = (before, after), package, store
        self._edits: dict[str, list[Edit]] = {}

    @functools.cached_property
    def files(self) -> list[str]:
        """The files that differ, without documents."""
        paths = ((folder, path) for folder in self._folders for path in (folder / self._package).rglob("*"))
        names = {path.relative_to(folder).as_posix() for folder, path in paths if path.is_file()}
        relevant = (name for name in names if not name.endswith(_PROSE) and not _GENERATED.search(name))
        return sorted(name for name in relevant if len(set(self._sources(name))) > 1)

    def of(self, file: str) -> list[Edit]:
        if file not in self._edits:
            found = self._between(*self._sources(file)) if file.endswith(".py") else []
            self._edits[file] = [edit._replace(file=file) for edit in found]
        return self._edits[file]

    def not_run(self, old: Coverage | None, new: Coverage) -> Iterator[CodeNotRun]:
        """Yield the edits that the builds with this coverage have not run."""
        for file in self.files:
            if not file.endswith(".py"):
                yield CodeNotRun(file, "", ())
            for edit in self.of(file):
                if lines := edit.lines_not_run(old, new):
                    yield CodeNotRun(file, edit.function, tuple(lines))

    def _between(self, old: bytes, new: bytes) -> list[Edit]:
        """Return the edits between two sources, without the name of their file."""
        key = _digest(_method().encode(), old, new)
        if (stored := self._store.get(key)) is not None:
            return _DECODER.decode(stored)
        found = edits.edits_in("", old, new)
        self._store.put(key, _ENCODER.encode(found))
        return found

    def _sources(self, file: str) -> list[bytes]:
        return [(folder / file).read_bytes() if (folder / file).is_file() else b"" for folder in self._folders]


@functools.cache
def _method() -> str:
    """Return a digest of the code that finds edits and stores them."""
    files = __file__, edits.__file__, outline.__file__
    return _digest(sys.version.encode(), *(Path(file).read_bytes() for file in files))


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
