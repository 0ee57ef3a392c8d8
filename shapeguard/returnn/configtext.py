"""Writes a standalone RETURNN config from plain values."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shapeguard.core.case import Config
from shapeguard.probe.protocol.literals import CODE
from shapeguard.system.files import publish, touch

_NETS = ("network", "extern_data", "unit", "subnetwork")


def code(source: str) -> dict[str, str]:
    """Return a value that is written as the given expression."""
    return {CODE: source}


def render(values: Mapping[str, Any], *, comment: str = "", definitions: Sequence[str] = ()) -> str:
    lines = ["#!rnn.py", *(f"# {line}" for line in comment.splitlines()), *definitions, "use_tensorflow = True"]
    lines += [f"{key} = {_source(value, key, '')}" for key, value in values.items() if key != "use_tensorflow"]
    return "\n".join(lines) + "\n"


def generated_config(text: str, folder: Path, name: str = "draft.config") -> Config:
    """Save a config in the cache. Each gets its own folder, as a build mirrors that of its config and the one above."""
    digest = hashlib.sha256(text.encode()).hexdigest()
    path = folder / digest[:2] / digest[2:32] / name
    if not path.is_file() or path.read_bytes() != text.encode():
        publish(path, text.encode(), durable=False)
    touch(path.parent)
    return Config(name, path)


def _source(value: Any, key: object, indent: str) -> str:
    if isinstance(value, dict):
        if CODE in value:
            return str(value[CODE])
        if key in _NETS and value and all(isinstance(item, dict) for item in value.values()):
            inner = indent + "    "
            rows = "".join(f"{inner}{name!r}: {_source(item, None, inner)},\n" for name, item in value.items())
            return f"{{\n{rows}{indent}}}"
        return "{" + ", ".join(f"{name!r}: {_source(item, name, indent)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(_source(item, None, indent) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)
