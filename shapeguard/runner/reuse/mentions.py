"""Finds the lines of a Python file whose running uses a name: as a variable, as an attribute, or in a string."""

import ast
import functools
from collections import defaultdict
from typing import Any

from shapeguard.probe.protocol.footprint import words_in
from shapeguard.probe.protocol.runs import BLOCKS, FUNCTIONS, runs_of
from shapeguard.runner.reuse import syntax
from shapeguard.runner.reuse.file_edit import DOCSTRING, ON_IMPORT
from shapeguard.runner.reuse.sections import parsed, sections


def lines_using(source: bytes, name: str) -> int:
    """Return a bit for a line of each run that uses the name, and `ON_IMPORT` for a use outside of functions."""
    word, lines = name.encode(), 0
    for section in sections(source) if word in source else ():
        if word in section.text:
            uses = _uses(section.text, bool(section.indent))
            own = ON_IMPORT if uses is None else uses.get(name, 0)
            # `_uses` puts the line `class _:` above a member.
            first_line = section.line - 1 if section.indent else section.line
            lines |= (own & ON_IMPORT) | ((own >> 1) << first_line)
    return lines


@functools.lru_cache(maxsize=4096)
def _uses(section: bytes, is_member: bool) -> dict[str, int] | None:
    # A class's head may have its whole body in the sections after it.
    module = parsed(b"class _:\n" + section) if is_member else parsed(section) or parsed(section + b" pass")
    if module is None:
        return None
    found: dict[str, int] = defaultdict(int)
    _add_block(found, module, "body", ON_IMPORT, in_function=False)
    return found


def _add_block(found: dict[str, int], owner: Any, name: str, outer: int, in_function: bool) -> None:
    block = getattr(owner, name, [])
    has_runs = in_function and name not in ("handlers", "cases") and not isinstance(owner, ast.ClassDef)
    guards = {item: 1 << run.last for run in runs_of(block, owner) for item in run.statements} if has_runs else {}
    for statement in (item for item in block if not syntax.is_comment(item)):
        guard = guards.get(statement, outer)
        for word in _words(statement):
            found[word] |= guard
        for inner in BLOCKS:
            _add_block(found, statement, inner, guard, in_function or isinstance(statement, FUNCTIONS))


def _words(statement: ast.AST) -> set[str]:
    """Return the names that a statement uses, without the blocks inside it."""
    values = [value for name, value in ast.iter_fields(statement) if name not in BLOCKS]
    parts = (item for value in values for item in (value if isinstance(value, list) else [value]))
    words = set[str]()
    for node in (node for part in parts if isinstance(part, ast.AST) for node in ast.walk(part)):
        match node:
            case ast.Name(name, context):
                is_defined = isinstance(context, ast.Store) and not isinstance(statement, ast.AugAssign)
                words.update(() if is_defined else [name])
            case ast.Attribute(_, name, context):
                words.update(() if name == DOCSTRING and isinstance(context, ast.Store) else [name])
            case ast.alias(str(text)) | ast.Constant(str(text)):
                words |= words_in(text)
            case ast.MatchClass(kwd_attrs=names):
                words.update(names)
    return words
