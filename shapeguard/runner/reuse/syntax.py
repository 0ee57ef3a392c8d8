"""Facts about single nodes of a syntax tree, as `file_edit` needs them."""

import ast
import functools
import io
import tokenize
from typing import Any, NamedTuple

from shapeguard.probe.protocol.runs import BLOCKS, FUNCTIONS

_IN_A_SCOPE_OF_ITS_OWN = {**dict.fromkeys((*FUNCTIONS, ast.ClassDef, ast.Lambda), "body"), ast.comprehension: "target"}


def code(value: object) -> str:
    """Return a text that is equal for equal code, wherever it stands and however it is laid out."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(code, value))}]"
    return ast.dump(value) if isinstance(value, ast.AST) else repr(value)


def own_code(statement: ast.AST) -> str:
    """Return the `code` of a statement without the blocks inside it."""
    return code([type(statement).__name__, *(item for name, item in ast.iter_fields(statement) if name not in BLOCKS)])


def encoding(source: bytes) -> str | None:
    try:
        return tokenize.detect_encoding(io.BytesIO(source).readline)[0]
    except SyntaxError:
        return None


def is_comment(statement: ast.AST) -> bool:
    """Return whether a statement is a constant on its own, as a docstring is."""
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def is_literal(value: ast.expr) -> bool:
    try:
        ast.literal_eval(value)
    except (ValueError, TypeError):
        return False
    return True


def is_for_type_checkers(statement: ast.AST) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) in ("TYPE_CHECKING", "typing.TYPE_CHECKING")


def arguments(function: Any) -> list[ast.arg]:
    return [item for item in ast.iter_child_nodes(function.args) if isinstance(item, ast.arg)]


def annotations(function: Any) -> str:
    return code([function.returns, *(item for item in arguments(function) if item.annotation)])


class Scope(NamedTuple):
    """What the statements of a function decide about it without being run."""

    is_generator: bool
    """Whether calling it leaves its body for later."""
    declared: set[str]
    """Its `global` and `nonlocal` statements."""
    bound: set[str]


@functools.lru_cache(maxsize=64)
def scope_of(function: Any) -> Scope:
    is_generator, declared = isinstance(function, ast.AsyncFunctionDef), set[str]()
    bound, pending = {item.arg for item in arguments(function)}, list(function.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            bound.update(() if isinstance(node.ctx, ast.Load) else [node.id])
        elif isinstance(node, ast.Global | ast.Nonlocal):
            declared.update(f"{type(node).__name__} {name}" for name in node.names)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.AST) and not isinstance(node, ast.Constant):
            is_generator |= isinstance(node, ast.Yield | ast.YieldFrom)
            bound.update(filter(None, (getattr(node, "name", None), getattr(node, "rest", None))))
            inner = _IN_A_SCOPE_OF_ITS_OWN.get(type(node))
            for value in (getattr(node, name, None) for name in node._fields if name != inner):
                pending += value if isinstance(value, list) else [value]
    return Scope(is_generator, declared, bound)


def names_resolve_otherwise(old: Any, new: Any) -> bool:
    """Return whether a name has moved to another scope. A statement can do that without ever being run."""
    before, after = scope_of(old), scope_of(new)
    sides = (old, after.bound - before.bound), (new, before.bound - after.bound)
    return before.declared != after.declared or any(
        isinstance(node, ast.Name) and node.id in names for side, names in sides if names for node in ast.walk(side)
    )
