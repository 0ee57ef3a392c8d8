"""Cuts the blocks of a function into runs: statements that follow each other without a branch.

The probe records which runs a build enters, and the host tells from that whether an edit can matter to the build.
"""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

BLOCKS = "body", "handlers", "orelse", "finalbody", "cases"
FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


class Run(NamedTuple):
    statements: list[Any]
    """Only the last can be a compound one. Its blocks have runs of their own."""
    first: int
    last: int
    """Its lines. A function's first run starts with the function's header."""


def runs_of(block: list[Any], owner: Any) -> list[Run]:
    """Return the runs of one block of a function or of a compound statement."""
    # After a compound statement a new run starts, as that may have returned.
    ends = [index + 1 for index, item in enumerate(block) if is_compound(item)]
    runs = []
    for start, end in zip([0, *ends], [*ends, len(block)]):
        if start < end:
            first = first_line(owner) if isinstance(owner, FUNCTIONS) and not start else block[start].lineno
            runs.append(Run(block[start:end], first, _last_own_line(block[end - 1])))
    return runs


def is_compound(statement: Any) -> bool:
    return hasattr(statement, "body") or hasattr(statement, "cases")


def first_line(node: Any) -> int:
    return int(min(item.lineno for item in (node, *getattr(node, "decorator_list", ()))))


def _last_own_line(statement: Any) -> int:
    """Return the last line of a statement, without the block inside it."""
    if hasattr(statement, "cases"):
        return int(statement.lineno)
    if hasattr(statement, "body"):
        return int(max(statement.body[0].lineno - 1, statement.lineno))
    return int(statement.end_lineno)
