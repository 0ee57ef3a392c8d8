"""Compiles a revision's file with its markers, and takes the unedited functions from an earlier version of it.

A commit edits a few functions of a file that may have a thousand. The bodies of the others are left out of the source,
and their code is put in afterwards. They are found by their text. Unless the parsed file bears out every such match,
it is compiled as a whole.
"""

from __future__ import annotations

import ast
import inspect
import re
import sys
from types import CodeType
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Tuple

from ..protocol.runs import FUNCTIONS, first_line
from ..tracking import markers

_START = re.compile(rb"^(?:class (\w+)|[ \t]*(?:@|def ).*)", re.MULTILINE)
_NEXT_INDENT = re.compile(rb"(?:[ \t]*(?:#.*)?\r?\n)*([ \t]*)")
_SETTINGS = re.compile(rb"^from __future__ (?:[^(\n]*\([^)]*\))?.*|^#.*coding[:=].*", re.MULTILINE)

Functions = Dict[Tuple[bytes, str, bytes], List[Tuple[Any, ...]]]
"""The `_Function`s of a file as plain tuples, by the file's `_SETTINGS`, their class and their first line."""


class _Function(NamedTuple):
    """A function at the top of a file, or directly in a class there."""

    owner: str
    text: bytes
    header_lines: int
    body_indent: int
    digest: str
    """That of the file which its markers name."""
    code: CodeType


class _MismatchError(Exception):
    pass


def compiled(source: bytes, path: str, earlier: Functions) -> tuple[CodeType, Functions]:
    """Return a file's code, and its functions for the next version."""
    settings = b"\n".join(_SETTINGS.findall(source))
    try:
        code, functions = _compiled_around(dict(_found(source, settings, earlier)), source, path)
    except (SyntaxError, _MismatchError):
        code, functions = _compiled_around({}, source, path)
    table: Functions = {}
    for function in functions:
        table.setdefault((settings, function.owner, function.text.partition(b"\n")[0]), []).append(tuple(function))
    return code, table


def _found(source: bytes, settings: bytes, earlier: Functions) -> Iterator[tuple[int, _Function]]:
    """Yield each earlier function whose text is in the source, after its line."""
    # To Python the one is a line break too, and the other resets the indentation.
    if source.count(b"\r") != source.count(b"\r\n") or b"\f" in source:
        return
    line, start, end, owner = 1, 0, 0, ""
    for match in (match for match in _START.finditer(source) if match.start() >= end):
        indent = len(match[0]) - len(match[0].lstrip())
        owner = owner if indent else (match[1] or b"").decode()
        for function in map(_Function._make, earlier.get((settings, owner, match[0]), ())):
            after = _NEXT_INDENT.match(source, match.start() + len(function.text))
            if source.startswith(function.text, match.start()) and after and len(after[1]) <= indent:
                line += source.count(b"\n", start, match.start())
                start, end = match.start(), match.start() + len(function.text)
                yield line, function
                break


def _compiled_around(found: dict[int, _Function], source: bytes, path: str) -> tuple[CodeType, list[_Function]]:
    lines, digest = source.splitlines(keepends=True), markers.digest(source)
    skeleton = list(lines)
    for line, function in found.items():
        start, end = line - 1 + function.header_lines, line - 1 + function.text.count(b"\n")
        stub = b" " * function.body_indent + (b"__class__" if function.code.co_freevars else b"pass")
        skeleton[start:end] = [stub + b"\n", *[b"\n"] * (end - start - 1)]
    module = ast.parse(b"".join(skeleton), path)
    # These are taken first, as markers change the nodes.
    extents = {first_line(node): (owner, node.body[0], node.end_lineno) for owner, node in _functions(module)}
    if any(extents.get(line, ())[::2] != (item.owner, line + item.header_lines) for line, item in found.items()):
        raise _MismatchError
    names = {first_line(node): node.name for _, node in _functions(module)}
    markers.add(module, skeleton, digest)
    codes: dict[int, CodeType] = {}

    def spliced(item: CodeType) -> CodeType:
        # A function's line can have other code too, such as its annotations.
        if names.get(line := item.co_firstlineno) != item.co_name:
            return item
        if function := found.get(line):
            if function.code.co_freevars != item.co_freevars:
                raise _MismatchError
            item = _moved(function.code, line - function.code.co_firstlineno, function.digest, digest, path)
        return codes.setdefault(line, item)

    code = _with_functions(compile(module, path, "exec", dont_inherit=True), spliced)
    if not found.keys() <= codes.keys():
        raise _MismatchError
    functions = [function._replace(digest=digest, code=codes[line]) for line, function in found.items()]
    for line, (owner, body, last) in extents.items():
        text, indent = b"".join(lines[line - 1 : last]), body.col_offset
        is_plain = text.endswith(b"\n") and lines[body.lineno - 1][:indent] == b" " * indent
        if line not in found and line in codes and is_plain and _can_move(text):
            functions.append(_Function(owner, text, first_line(body) - line, indent, digest, codes[line]))
    return code, functions


def _functions(module: ast.Module) -> Iterator[tuple[str, Any]]:
    for node in module.body:
        owner, members = (node.name, node.body) if isinstance(node, ast.ClassDef) else ("", [node])
        yield from ((owner, member) for member in members if isinstance(member, FUNCTIONS))


def _can_move(function: bytes) -> bool:
    """Return whether a function's code depends on nothing outside its text, and nothing there depends on it."""
    # From Python 3.13 on, the body of a class holds its own line.
    return not re.search(rb"\bglobal\b" + (rb"|\bclass\b" if sys.version_info >= (3, 13) else b""), function)


def _with_functions(scope: CodeType, replaced: Callable[[CodeType], CodeType]) -> CodeType:
    """Return the code of a module or class, in which that of each function is replaced."""

    def inner(item: Any) -> Any:
        if not isinstance(item, CodeType):
            return item
        return replaced(item) if item.co_flags & inspect.CO_OPTIMIZED else _with_functions(item, replaced)

    return scope.replace(co_consts=tuple(map(inner, scope.co_consts)))


def _moved(code: CodeType, by: int, old_digest: str, digest: str, path: str) -> CodeType:
    def moved(item: Any) -> Any:
        if isinstance(item, str) and item.startswith(old_digest):
            _, first, last = item.split()
            return markers.key(digest, int(first) + by, int(last) + by)
        return _moved(item, by, old_digest, digest, path) if isinstance(item, CodeType) else item

    constants = tuple(map(moved, code.co_consts))
    return code.replace(co_filename=path, co_firstlineno=code.co_firstlineno + by, co_consts=constants)
