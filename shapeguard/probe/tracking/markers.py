"""Adds the code to a revision's files by which `coverage` and `footprint` learn what a build uses.

Each run of statements in a function gets a marker in front. That costs far less than tracing, and works in any thread.
"""

from __future__ import annotations

import ast
import bisect
import hashlib
import re
import sys
from typing import Any, Sequence

from ..protocol.runs import BLOCKS, FUNCTIONS, first_line, is_compound, runs_of

RAN, NAME, LISTED, PASSED, CLASS, CAUGHT = (
    f"__shapeguard_{word}__" for word in ("ran", "name", "listed", "passed", "class", "caught")
)
"""The builtins that marked code uses."""

_NAME_IS_SECOND = "getattr", "hasattr", "setattr", "delattr"
_ANY_ARGUMENT_IS_A_NAME = "attrgetter", "methodcaller", "__getattribute__"
_LIST_MEMBERS = "dir", "getmembers", "getmembers_static"
_GIVE_A_NAMESPACE = "vars", "globals", "locals"
_NAMESPACES = "__dict__", "__globals__", "f_globals"
REFLECTION = frozenset((*_NAME_IS_SECOND, *_ANY_ARGUMENT_IS_A_NAME, *_LIST_MEMBERS, *_GIVE_A_NAMESPACE, *_NAMESPACES))
"""The words by which code can reach what it does not name."""
_REFLECTION = re.compile("|".join(sorted(REFLECTION)).encode())


def can_mark(source: bytes) -> bool:
    """Return whether a file can take markers. Numba compiles a function's bytecode, and would refuse them."""
    return b"numba" not in source


def digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:12]


def key(file: str, first: int, last: int) -> str:
    """Return what the marker of a run notes, given the `digest` of its file."""
    return f"{file} {first} {last}"


def add(module: ast.Module, lines: Sequence[bytes], file: str) -> None:
    """Add the markers to the tree of these lines. `file` is the `digest` that they are to name."""
    _mark_reflection(module, [number for number, line in enumerate(lines, 1) if _REFLECTION.search(line)])
    _mark_blocks(module, file, in_function=False)


def _mark_blocks(node: Any, file: str, in_function: bool) -> None:
    in_function |= isinstance(node, FUNCTIONS)
    for block in filter(None, (getattr(node, name, None) for name in BLOCKS)):
        has_runs = in_function and isinstance(block[0], ast.stmt) and not isinstance(node, ast.ClassDef)
        runs = runs_of(block, node) if has_runs else []
        for item in filter(is_compound, block):
            _mark_blocks(item, file, in_function)
        if runs:
            marked = [(_marker(key(file, run.first, run.last), run.statements[0]), *run.statements) for run in runs]
            has_docstring = isinstance(node, FUNCTIONS) and ast.get_docstring(node, clean=False) is not None
            block[:] = (item for run in marked for item in run)
            if has_docstring:
                block[:2] = block[1], block[0]
    if isinstance(node, ast.ClassDef):
        node.decorator_list.append(ast.Name(CLASS, ast.Load(), **_place(node)))
    elif isinstance(node, ast.ExceptHandler):
        node.body.insert(0, ast.Expr(_call(CAUGHT, node.body[0]), **_place(node.body[0])))
    elif isinstance(node, ast.With) and any(_called(item.context_expr) == "suppress" for item in node.items):
        at = _place(node)
        handler = ast.ExceptHandler(None, None, [ast.Expr(_call(CAUGHT, node), **at), ast.Raise(**at)], **at)
        node.body = [ast.Try(node.body, [handler], [], [], **at)]


def _mark_reflection(node: Any, lines: list[int]) -> None:
    """Pass computed names and listed namespaces through `footprint`. Only nodes on these lines are looked at."""
    for child in ast.iter_child_nodes(node):
        last = getattr(child, "end_lineno", None)
        if last is None or bisect.bisect_left(lines, first_line(child)) < bisect.bisect_right(lines, last):
            _mark_reflection(child, lines)
    called = _called(node)
    _mark_reflection_as_value(node)
    if isinstance(node, ast.Attribute) and node.attr in _NAMESPACES:
        node.value = _call(LISTED, node, node.value)
    elif called not in REFLECTION:
        return
    elif any(isinstance(item, ast.Starred) for item in node.args):
        node.func = _call(PASSED, node, node.func)
    elif called in _ANY_ARGUMENT_IS_A_NAME:
        node.args = [_call(NAME, node, item) for item in node.args]
    elif called in _NAME_IS_SECOND and len(node.args) > 1 and not isinstance(node.args[1], ast.Constant):
        node.args[1] = _call(NAME, node, node.args[1])
    elif called in _LIST_MEMBERS and node.args:
        node.args[0] = _call(LISTED, node, node.args[0], ast.Constant(True, **_place(node)))
    elif called in _GIVE_A_NAMESPACE and node.args:
        node.args[0] = _call(LISTED, node, node.args[0])
    elif called in (*_GIVE_A_NAMESPACE, "dir") and isinstance(node.func, ast.Name):
        # `dir()` becomes `([LISTED(locals())] and dir)()`.
        noted = _call(LISTED, node, _call("globals" if called == "globals" else "locals", node))
        node.func = ast.BoolOp(ast.And(), [ast.List([noted], ast.Load(), **_place(node)), node.func], **_place(node))


def _mark_reflection_as_value(node: Any) -> None:
    """Mark the functions of reflection that a node passes on or keeps, as in `reduce(getattr, names, module)`."""

    def marked(item: Any) -> Any:
        is_function = _last_name(item) in REFLECTION and _last_name(item) not in _NAMESPACES
        return _call(PASSED, item, item) if is_function and isinstance(item.ctx, ast.Load) else item

    for field in ("args", "elts", "values", "defaults", "value"):
        value = getattr(node, field, None)
        if value and not isinstance(node, (ast.Attribute, ast.Constant)) and type(node).__name__ != "MatchValue":
            setattr(node, field, list(map(marked, value)) if isinstance(value, list) else marked(value))


def _called(node: Any) -> str | None:
    return _last_name(node.func) if isinstance(node, ast.Call) else None


def _last_name(node: Any) -> str | None:
    """Return the name of a variable or of an attribute."""
    return getattr(node, "id", getattr(node, "attr", None))


def _marker(text: str, place: ast.stmt) -> ast.stmt:
    at = _place(place)
    index: Any = ast.Constant(text, **at)
    if sys.version_info < (3, 9):
        index = ast.Index(index)
    target = ast.Subscript(ast.Name(RAN, ast.Load(), **at), index, ast.Store(), **at)
    return ast.Assign([target], ast.Constant(None, **at), **at)


def _call(name: str, place: Any, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load(), **_place(place)), list(args), [], **_place(place))


def _place(node: Any) -> dict[str, Any]:
    return {"lineno": node.lineno, "end_lineno": node.lineno, "col_offset": 0, "end_col_offset": 0}
