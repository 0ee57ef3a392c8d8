"""Writes a loaded config's network out as Python literals, for the reducer."""

from __future__ import annotations

import ast
from typing import Any

from ...protocol.literals import LiteralWriter
from ...protocol.messages import Export
from ..returnn.config import LoadedConfig

_HANDLED = {"network", "extern_data", "num_inputs", "num_outputs", "task", "train", "dev", "eval", "device", "model"}


def network(config: Any, net_dict: dict[str, Any]) -> Export:
    """Export the layers and the extern data. Call this before the build, which edits net dicts in place."""
    writer = LiteralWriter()
    layers = {name: layer for name, layer in net_dict.items() if not name.startswith("#")}
    keys = ["extern_data"] if config.has("extern_data") else ["num_inputs", "num_outputs"]
    data = {key: _value(config, key) for key in keys if config.has(key)}
    return Export(repr(writer.literal(layers)), repr(writer.literal(data)), writer.definitions)


def settings(loaded: LoadedConfig) -> str:
    """Export the other keys that the build read."""
    keys = sorted(key for key in {*loaded.keys_read, "behavior_version"} - _HANDLED if loaded.config.has(key))
    return repr(LiteralWriter().literal({key: _value(loaded.config, key) for key in keys}))


def _value(config: Any, key: str) -> Any:
    if config.is_typed(key):
        return config.typed_value(key)
    text = config.value(key, None)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
