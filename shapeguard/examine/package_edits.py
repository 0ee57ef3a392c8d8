"""Finds the edits between two copies of each tested package, file by file. They are cached, as parsing is slow."""

import functools
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

import msgspec

from shapeguard.core.results import CodeNotRun
from shapeguard.core.revision import Package
from shapeguard.examine import edits
from shapeguard.examine.edits import Edit
from shapeguard.revisions.distributions import main_module
from shapeguard.runner.reuse import sections
from shapeguard.runner.reuse.revision_edit import Coverage
from shapeguard.system.store import Store

_PROSE = ".md", ".rst", ".txt", ".pyi"
# Packaging writes these anew for each release.
_GENERATED = re.compile(r"(^|/)_*(version|setup_info_generated)_*\.py$")
_ENCODER = msgspec.json.Encoder(enc_hook=lambda lines: (lines.start, lines.stop))
_DECODER = msgspec.json.Decoder(list[Edit], dec_hook=lambda _, ends: range(*ends))


class PackageEdits:
    def __init__(self, folders: Mapping[Package, tuple[Path, Path]], store: Store) -> None:
        """Each package has the folders that it is imported from before and after."""
        self._folders, self._store = (
            {main_module(pair[1], package.name): pair for package, pair in folders.items()},
            store,
        )
        self._partial = tuple(package.name + "/" for package in folders if package.is_partial)
        self._edits: dict[str, list[Edit]] = {}

    @functools.cached_property
    def files(self) -> list[str]:
        """The files that differ, without documents."""
        copies = ((folder, package) for package, pair in self._folders.items() for folder in pair)
        paths = ((folder, path) for folder, package in copies for path in (folder / package).rglob("*"))
        names = {path.relative_to(folder).as_posix() for folder, path in paths if path.is_file()}
        relevant = (name for name in names if not name.endswith(_PROSE) and not _GENERATED.search(name))
        return sorted(name for name in relevant if len(set(self._sources(name))) > 1)

    def of(self, file: str) -> list[Edit]:
        if file not in self._edits:
            found = self._between(*self._sources(file)) if file.endswith(".py") else []
            self._edits[file] = [edit._replace(file=file) for edit in found]
        return self._edits[file]

    def not_run(self, old: Coverage | None, new: Coverage, among: Set[str] | None = None) -> Iterator[CodeNotRun]:
        """Yield the edits that the builds with this coverage have not run, in all files or `among` some."""
        for file in (file for file in self.files if among is None or file in among):
            # A file that only one partial copy has may be the same in both checkouts.
            if file.startswith(self._partial) and not all(self._sources(file)):
                continue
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
        paths = (folder / file for folder in self._folders[file.partition("/")[0]])
        return [path.read_bytes() if path.is_file() else b"" for path in paths]


@functools.cache
def _method() -> str:
    """Return a digest of the code that finds edits and stores them."""
    files = __file__, edits.__file__, sections.__file__
    return _digest(sys.version.encode(), *(Path(file).read_bytes() for file in files))


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
