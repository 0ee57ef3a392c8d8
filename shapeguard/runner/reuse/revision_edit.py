"""Tells whether the edits between two revisions can matter to a build that was made at the first."""

import functools
import posixpath
import re
from collections.abc import Mapping

from shapeguard.probe.protocol.footprint import ANY, Footprint, stem_of, words_in
from shapeguard.revisions.contents import FOLDER, Contents
from shapeguard.revisions.environment import PROBE
from shapeguard.runner.reuse import file_edit, mentions
from shapeguard.runner.reuse.file_edit import ANNOTATIONS, DOCSTRING, ON_IMPORT, FileEdit

Coverage = Mapping[str, str]
"""As `Build.coverage`."""

# Compiled code reads files unseen. It has no use for documents, nor for what git and editors leave.
_FOR_PEOPLE = re.compile(r"(^|/)([.#][^/]*|[^/]*(\.md|\.rst|\.pyi|\.orig|\.rej|~))$")
_READERS = {DOCSTRING: {"getdoc"}, ANNOTATIONS: {"get_type_hints", "get_annotations"}}
"""The functions that read what a special name holds."""


class RevisionEdit:
    def __init__(self, old: Contents, new: Contents, python: tuple[int, int]) -> None:
        self.old, self.new, self._python = old, new, python
        differing = sorted({path for path, _ in old.ids.items() ^ new.ids.items()})
        self.modules = [path for path in differing if old.is_module(path) and new.is_module(path)]
        """The Python files that are edited."""
        self.others = [path for path in differing if path not in self.modules]
        """What comes or goes, and the edited files of other kinds."""
        self.is_opaque = not all(map(self._is_used_openly, self.others))
        """Whether one of those may be used in a way that no footprint shows."""
        self.of_file = functools.cache(self._of_file)
        self.lines_using_names = functools.cache(self._lines_using_names)
        self._moved = functools.cache(self._moved_lines)

    def matters_to(self, coverage: Coverage, footprint: Footprint | None) -> bool:
        """Return whether a build may go otherwise at the new revision, and True if in doubt."""
        if footprint is None or self.is_opaque or not footprint.read.isdisjoint((*self.modules, *self.others)):
            return True
        if any(_is_looked_for(path, coverage, footprint) for path in self.others):
            return True
        return any(self._file_matters(path, coverage, footprint) for path in self.modules if path in coverage)

    def moved(self, coverage: Coverage) -> Coverage:
        """Return a build's coverage in the lines of the new revision."""
        moved = {path: self._moved(path, coverage[path]) for path in self.modules if coverage.get(path)}
        return {**coverage, **moved} if moved else coverage

    def _is_used_openly(self, path: str) -> bool:
        """Return whether a footprint would show any use of a path."""
        sides = [side for side in (self.old, self.new) if path in side.ids]
        is_plain = all(side.is_module(path) or side.ids[path] == FOLDER for side in sides)
        # A module beside the package is the revision's even for a config, whose search for it is not noted.
        is_inside = "/" in path
        return (is_plain and is_inside) or bool(_FOR_PEOPLE.search(path))

    def _of_file(self, path: str) -> FileEdit:
        return file_edit.between(self.old.read(path), self.new.read(path), self._python)

    def _moved_lines(self, path: str, lines: str) -> str:
        return f"{self.of_file(path).moved(int(lines, 16)):x}"

    def _file_matters(self, path: str, coverage: Coverage, footprint: Footprint) -> bool:
        edit = self.of_file(path)
        if not coverage[path] or has_run(coverage[path], edit.lines):
            return True
        # Until Python 3.10, an error names a method without its class.
        called = {name for signature in edit.signatures for name in (signature, signature.rpartition(".")[2], ANY)}
        if not called.isdisjoint(footprint.signatures):
            return True
        return bool(edit.names) and self._names_matter(path, coverage, footprint)

    def _names_matter(self, path: str, coverage: Coverage, footprint: Footprint) -> bool:
        edit = self.of_file(path)
        owners = {owner or _module_name(path) for owner in edit.owners}
        names = _with_readers(edit.names)
        if footprint.listed & {ANY, *owners} or names & footprint.names or names & _words_of_probe():
            return True
        # A module that is listed may have the names of any other.
        listed = (file for file in coverage if "" in edit.owners and _module_name(file) in footprint.listed)
        if any(re.search(rb"import\s*\*", self.old.read(file)) for file in listed):
            return True
        # A file that is read may be the source of compiled code, such as TorchScript, which looks for names too.
        data = (file for file in footprint.read if file in self.old.ids)
        if any(name.encode() in self.old.read(file) for file in data for name in names):
            return True
        return any(has_run(lines, self.lines_using_names(path, file)) for file, lines in coverage.items())

    def _lines_using_names(self, edited: str, file: str) -> int:
        """Return the lines of a file that use a name which the edit to another defines."""
        source, lines = self.old.read(file), 0
        for name in _with_readers(self.of_file(edited).names):
            lines |= mentions.lines_using(source, name)
        return lines


def has_run(coverage: str, lines: int) -> bool:
    """Return whether a build that has imported a file may have run one of these lines of it."""
    return bool(lines and (not coverage or (int(coverage, 16) | ON_IMPORT) & lines))


def _is_looked_for(path: str, coverage: Coverage, footprint: Footprint) -> bool:
    stem, listing = stem_of(path), posixpath.join(posixpath.dirname(path), ANY)
    return bool({stem, listing} & footprint.asked) or f"{stem}.py" in coverage or f"{stem}/__init__.py" in coverage


def _module_name(path: str) -> str:
    return stem_of(path).replace("/", ".")


def _with_readers(names: set[str]) -> set[str]:
    return names.union(*(_READERS.get(name, ()) for name in names))


@functools.cache
def _words_of_probe() -> set[str]:
    """Return the names by which the probe may reach into a revision. Docstrings and annotations are not its concern."""
    return words_in("\n".join(path.read_text("utf-8") for path in PROBE.rglob("*.py"))) - _with_readers({*_READERS})
