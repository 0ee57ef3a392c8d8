"""Decides whether an edit to a Python file can matter to a run that executed only some of its functions.

It cannot if everything outside the bodies of functions is as before, and so is the body of each function that ran. Only
the top-level classes and functions whose text differs are parsed, which is what makes this cheaper than a build.
"""

import ast
import functools
import re
import warnings
from collections.abc import Collection, Iterator

from shapeguard.settings.guess import COMMENT_OR_STRING

# Comments and strings are matched only to be stepped over.
_TOKEN = re.compile(rf"{COMMENT_OR_STRING}|(?P<start>\n\n(?=class |def |@))".encode(), re.DOTALL)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@functools.lru_cache(maxsize=32)
def parts(source: bytes) -> list[bytes]:
    """Cut the file before each top-level definition that follows an empty line."""
    cuts = [0, *(match.end() for match in _TOKEN.finditer(source) if match["start"])]
    return [source[start:end] for start, end in zip(cuts, [*cuts[1:], len(source)], strict=True)]


def may_matter(old: bytes, new: bytes, executed: Collection[str]) -> bool:
    """Return whether the edit can matter, and True if in doubt. `executed` names functions as `Class.method`."""
    if len(parts(old)) != len(parts(new)) or re.search(rb"\A.*\n?.*coding[:=](?!\s*utf-?8)", new):
        return True
    for one, other in zip(parts(old), parts(new), strict=True):
        if one != other:
            before, after = _outline(one), _outline(other)
            if before is None or after is None or before[0] != after[0]:
                return True
            if any(body != after[1][index][1] and name in executed for index, (name, body) in enumerate(before[1])):
                return True
    return False


@functools.lru_cache(maxsize=256)
def _outline(source: bytes) -> tuple[str, list[tuple[str, str]]] | None:
    """Return the code without the bodies of its functions, and each function's name and body."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
            # Some errors show only past the parser.
            compile(module, "part", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return None
    bodies = []
    for name, function in list(_functions(module, "")):
        body = ast.Module(function.body, [])
        # The docstring, and whether the function is a generator, can be seen without calling it.
        marks = {type(node).__name__ for node in ast.walk(body) if isinstance(node, ast.Yield | ast.YieldFrom)}
        bodies.append((name, ast.dump(body)))
        function.body = [ast.Expr(ast.Constant(repr((ast.get_docstring(function, clean=False), bool(marks)))))]
    return ast.dump(module), bodies


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _FUNCTIONS):
            yield prefix + child.name, child
        elif not isinstance(child, ast.expr):
            yield from _functions(child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix)
