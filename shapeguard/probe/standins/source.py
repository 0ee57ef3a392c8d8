"""Finds the lines of a config that do nothing but stop it when something is amiss."""

from __future__ import annotations

import ast
import functools


@functools.lru_cache(maxsize=None)
def guard_lines(path: str) -> frozenset[int]:
    """The lines of `assert CONDITION` and `if not CONDITION: raise` or `exit()`, as running code numbers them."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        # RETURNN strips a config before it compiles it; Python leaves a module as it is.
        trees = [ast.parse(variant) for variant in {text, text.strip()}]
    except (OSError, SyntaxError, ValueError):
        return frozenset()
    tests = [test for tree in trees for test in map(_demanded, ast.walk(tree)) if test]
    return frozenset(line for test in tests for line in range(test.lineno, (test.end_lineno or test.lineno) + 1))


def _demanded(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.Assert) and not _is_negated(node.test):
        return node.test
    if isinstance(node, ast.If) and _is_negated(node.test) and _stops(node.body[-1]):
        return node.test
    return None


def _is_negated(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp):
        return all(map(_is_negated, test.values))
    return isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)


def _stops(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        function = statement.value.func
        return getattr(function, "attr", getattr(function, "id", None)) == "exit"
    return isinstance(statement, (ast.Raise, ast.Assert))
