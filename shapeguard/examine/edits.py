"""Finds the statements in which two versions of a file differ, and tells which of them a build has run.

Comments, docstrings, type annotations and formatting are no edits.
"""

import ast
import difflib
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from shapeguard.probe.protocol.runs import BLOCKS
from shapeguard.runner.reuse.revision_edit import Coverage
from shapeguard.runner.reuse.sections import parsed, without_shared

_NO_CODE = "annotation", "returns", "type_comment", "ctx", "kind", *BLOCKS


class Statement(NamedTuple):
    """A statement without the blocks inside it."""

    place: str
    """The classes and the kinds of blocks that it lies in."""
    node: ast.AST | bytes
    """The statement, or the source of a file that does not parse."""
    lines: range

    @property
    def code(self) -> str:
        return f"{self.place} {_code(self.node)}"


class Edit(NamedTuple):
    """The statements that one function has gained or lost. A nested function is part of the outer one."""

    file: str
    function: str
    """With its class. It is empty for the statements outside of functions."""
    span: range
    """The function's lines on the new side."""
    added: list[range]
    removed: list[tuple[range, int]]
    """The lines of each statement on the old side, and the new line that has its place."""

    @property
    def qualified_name(self) -> str:
        return f"{self.file.removesuffix('.py').removesuffix('/__init__').replace('/', '.')}.{self.function}"

    def lines_run(self, old: Coverage, new: Coverage) -> list[int]:
        """Return the new lines at which a build has run an added statement, or another build a removed one."""
        added = (lines[0] for lines in self.added if self._has_run(new, lines))
        return sorted({*added, *(line for lines, line in self.removed if self._has_run(old, lines))})

    def lines_not_run(self, old: Coverage | None, new: Coverage) -> list[int]:
        """Return the others. Without the old side's coverage, a removal counts as run if the line after it has."""
        lines = {line for lines in self.added if not self._has_run(new, lines) for line in lines}
        for removed, line in self.removed if self.span and not self.added else ():
            if not (self._has_run(new, range(line, line + 1)) if old is None else self._has_run(old, removed)):
                lines.add(line)
        return sorted(lines)

    def _has_run(self, coverage: Coverage, lines: range) -> bool:
        if not self.function:
            return self.file in coverage
        return bool(int(coverage.get(self.file) or "0", 16) >> lines.start & (1 << len(lines)) - 1)


def merged(coverages: Iterable[Coverage]) -> Coverage:
    lines: dict[str, int] = defaultdict(int)
    for file, bits in {item for coverage in coverages for item in coverage.items()}:
        lines[file] |= int(bits or "0", 16)
    return {file: f"{bits:x}" for file, bits in lines.items()}


def edits_in(file: str, old: bytes, new: bytes) -> list[Edit]:
    before, after = map(_functions, without_shared(old, new)[:2])
    edits = []
    for name in {**after, **before}:
        one, other = before.get(name, []), after.get(name, [])
        span = range(other[0].lines.start, other[-1].lines.stop) if other else range(0)
        edit = Edit(file, name, span, [], [])
        for old_start, old_end, start, end in _differing(one, other):
            place = other[min(start, len(other) - 1)].lines.start if other else 1
            edit.added.extend(item.lines for item in other[start:end])
            edit.removed.extend((item.lines, place) for item in one[old_start:old_end])
        if edit.added or edit.removed:
            edits.append(edit)
    return edits


def _differing(old: list[Statement], new: list[Statement]) -> list[tuple[int, int, int, int]]:
    """Return where each run of differing statements starts and ends, on the old side and on the new one."""
    if not (old and new):
        return [(0, len(old), 0, len(new))]
    matcher = difflib.SequenceMatcher(None, [item.code for item in old], [item.code for item in new], autojunk=False)
    return [opcode[1:] for opcode in matcher.get_opcodes() if opcode[0] != "equal"]


def _functions(source: bytes) -> dict[str, list[Statement]]:
    """Return the statements of each function. A file that does not parse is one statement outside of functions."""
    if not (module := parsed(source)):
        return {"": [Statement("", source, range(1, source.count(b"\n") + 2))]}
    found: dict[str, list[Statement]] = defaultdict(list)

    def add(node: ast.AST, scope: str, function: str, path: str) -> None:
        for block in BLOCKS:
            for item in getattr(node, block, ()):
                if isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant):
                    continue
                inner, own = scope, function
                if not function and isinstance(item, ast.ClassDef):
                    inner = f"{scope}{item.name}."
                elif not function and isinstance(item, ast.FunctionDef | ast.AsyncFunctionDef):
                    own = scope + item.name
                found[own].append(Statement(f"{scope} {path} {block}", item, _own_lines(item)))
                add(item, inner, own, f"{path} {block}")

    add(module, "", "", "")
    return found


def _code(value: object, is_statement: bool = True) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_code(item, False) for item in value)}]"
    if not isinstance(value, ast.AST):
        return repr(value)
    left_out = _NO_CODE if is_statement else _NO_CODE[: -len(BLOCKS)]
    fields = (_code(item, False) for name, item in ast.iter_fields(value) if name not in left_out)
    return f"{type(value).__name__}({', '.join(fields)})"


def _own_lines(node: ast.stmt | ast.ExceptHandler | ast.match_case) -> range:
    """Return the lines of a statement. Those of an `except` or a `case` reach into its block, which shows if it ran."""
    if isinstance(node, ast.ExceptHandler | ast.match_case):
        return range(node.body[0].lineno, node.body[0].lineno + 1)
    first = min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))
    inner = getattr(node, "body", None) or [case.pattern for case in getattr(node, "cases", ())]
    return range(first, max(inner[0].lineno, node.lineno + 1) if inner else (node.end_lineno or first) + 1)
