"""Records which lines of a revision's functions run.

Each straight run of statements gets a marker in front when its file is compiled. That costs far less than tracing.
"""

from __future__ import annotations

import ast
import builtins
import hashlib
import os
import sys
from collections import defaultdict
from typing import Any

_NAME = "__shapeguard_ran__"
_BLOCKS = "body", "orelse", "finalbody", "handlers", "cases"

_ran: dict[str, None] = {}
"""The markers that have run, each as its file's digest, its first line and its last."""
_files: dict[str, str] = {}
"""The digest of each file that was imported. It is empty for one without markers."""
setattr(builtins, _NAME, _ran)


def can_mark(source: bytes) -> bool:
    """Return whether a file can take markers. Numba compiles a function's bytecode, and would refuse them."""
    return b"numba" not in source


def with_markers(source: bytes, path: str) -> ast.Module:
    module = ast.parse(source, path)
    _mark(module, _digest(source), in_function=False)
    return module


def note_import(source: bytes, path: str) -> None:
    _files[path] = _digest(source) if can_mark(source) else ""


def is_of_revision(path: str) -> bool:
    return path in _files


def within(folder: str) -> dict[str, str]:
    """Return `Build.coverage` for the files in a folder."""
    lines: dict[str, int] = defaultdict(int)
    for digest, first, last in map(str.split, list(_ran)):
        lines[digest] |= (2 << int(last)) - (1 << int(first))
    prefix = folder + os.sep
    files = ((path[len(prefix) :], digest) for path, digest in _files.items() if path.startswith(prefix))
    return {name: digest and f"{lines[digest]:x}" for name, digest in files}


def _mark(node: Any, digest: str, in_function: bool) -> None:
    is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    in_function |= is_function
    for block in filter(None, (getattr(node, name, None) for name in _BLOCKS)):
        # After a compound statement a new run starts, as that may have returned.
        ends = [index + 1 for index, item in enumerate(block) if hasattr(item, "body") or hasattr(item, "cases")]
        for end in ends:
            _mark(block[end - 1], digest, in_function)
        if in_function and isinstance(block[0], ast.stmt) and not isinstance(node, ast.ClassDef):
            for start, end in reversed(list(zip([0, *ends], [*ends, len(block)]))):
                if start < end:
                    is_first = is_function and not start
                    first = (
                        min(item.lineno for item in (node, *node.decorator_list)) if is_first else block[start].lineno
                    )
                    marker = _marker(f"{digest} {first} {_last_own_line(block[end - 1])}", block[start])
                    block.insert(start + (is_first and ast.get_docstring(node, clean=False) is not None), marker)


def _last_own_line(statement: Any) -> int:
    """Return the last line of a statement, without the block inside it."""
    if hasattr(statement, "cases"):
        return int(statement.lineno)
    return int(
        max(statement.body[0].lineno - 1, statement.lineno) if hasattr(statement, "body") else statement.end_lineno
    )


def _marker(text: str, place: ast.stmt) -> ast.stmt:
    at: dict[str, Any] = {"lineno": place.lineno, "end_lineno": place.lineno, "col_offset": 0, "end_col_offset": 0}
    key: Any = ast.Constant(text, **at)
    if sys.version_info < (3, 9):
        key = ast.Index(key)
    target = ast.Subscript(ast.Name(_NAME, ast.Load(), **at), key, ast.Store(), **at)
    return ast.Assign([target], ast.Constant(None, **at), **at)


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:12]
