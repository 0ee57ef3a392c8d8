"""Writes a standalone RETURNN config from plain values."""

from collections.abc import Mapping, Sequence
from typing import Any

_CODE = "#code"
_NETS = ("network", "extern_data", "unit", "subnetwork")


def code(source: str) -> dict[str, str]:
    """A value that is written as the given expression."""
    return {_CODE: source}


def render(values: Mapping[str, Any], *, comment: str = "", definitions: Sequence[str] = ()) -> str:
    lines = ["#!rnn.py", *(f"# {line}" for line in comment.splitlines()), *definitions, "use_tensorflow = True"]
    lines += [f"{key} = {_source(value, key, '')}" for key, value in values.items() if key != "use_tensorflow"]
    return "\n".join(lines) + "\n"


def _source(value: Any, key: object, indent: str) -> str:
    if isinstance(value, dict):
        if _CODE in value:
            return str(value[_CODE])
        if key in _NETS and value and all(isinstance(item, dict) for item in value.values()):
            inner = indent + "    "
            rows = "".join(f"{inner}{name!r}: {_source(item, None, inner)},\n" for name, item in value.items())
            return f"{{\n{rows}{indent}}}"
        return "{" + ", ".join(f"{name!r}: {_source(item, name, indent)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(_source(item, None, indent) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)
