"""Reads a config's source without running it."""

from __future__ import annotations

import ast
import functools
import importlib.machinery
import io
import linecache
import re
from typing import Any, Collection, TextIO

_drafts: dict[str, str] = {}


def use_draft(path: str, text: str) -> None:
    """Read a text in the place of a config, also where RETURNN imports that as a module, and in tracebacks."""
    _drafts[path] = text
    linecache.cache[path] = len(text), None, open_text(path).readlines(), path
    loader: Any = importlib.machinery.SourceFileLoader
    usual = loader.get_data
    loader.get_data = lambda self, name: text.encode() if name == path else usual(self, name)


def open_text(path: str, errors: str = "strict") -> TextIO:
    if path in _drafts:
        return io.StringIO(_drafts[path], newline=None)
    return open(path, encoding="utf-8-sig", errors=errors)


def config_line(path: str, raised_at: int | None, layer: str | None) -> int | None:
    """Return the file's line for the line number of a traceback, or else the line that defines the layer."""
    with open_text(path, errors="replace") as file:
        text = file.read()
    if raised_at:
        # RETURNN strips the text before it compiles it.
        return raised_at + text[: len(text) - len(text.lstrip())].count("\n")
    position = None
    for part in layer.split("/") if layer else ():
        match = re.compile(rf"""["']{re.escape(part)}["']\s*(:|]\s*=)""").search(text, position or 0)
        position = match.end() if match else position
    return None if position is None else text.count("\n", 0, position) + 1


@functools.lru_cache(maxsize=None)
def guard_lines(path: str) -> frozenset[int]:
    """Return the lines of the conditions in `assert CONDITION` and in `if not CONDITION: raise` or `exit()`."""
    tests = [test for tree in _parsed(path) for test in map(_required_condition, ast.walk(tree)) if test]
    return frozenset(line for test in tests for line in range(test.lineno, (test.end_lineno or test.lineno) + 1))


def names_in(path: str, targets: Collection[str]) -> set[str]:
    """Return the names and strings that the variables `targets` are made from, directly or through other variables."""
    uses: dict[str, set[str]] = {}
    for node in (node for tree in _parsed(path) for node in ast.walk(tree) if isinstance(node, ast.Assign)):
        for target in node.targets:
            used = {getattr(part, "id", getattr(part, "value", None)) for part in ast.walk(node.value)}
            uses.setdefault(getattr(target, "id", ""), set()).update(item for item in used if isinstance(item, str))
    reached = list(targets)
    for name in reached:
        reached += [item for item in uses.get(name, ()) if item and item not in reached]
    return set(reached)


@functools.lru_cache(maxsize=None)
def _parsed(path: str) -> list[ast.Module]:
    try:
        with open_text(path) as file:
            text = file.read()
        # RETURNN strips a config before it compiles it; Python leaves a module as it is.
        variants = [text, text.lstrip()] if text[:1].isspace() else [text]
        return [ast.parse(variant) for variant in variants]
    except (OSError, SyntaxError, ValueError):
        return []


def _required_condition(node: ast.AST) -> ast.expr | None:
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
