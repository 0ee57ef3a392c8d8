"""Writes a loaded config's network out as Python source, for the reducer."""

from __future__ import annotations

import ast
import math
from typing import Any

from ..returnn import eras
from ..returnn.config import LoadedConfig

_HANDLED = {"network", "extern_data", "num_inputs", "num_outputs", "task", "train", "dev", "eval", "device", "model"}


def network(loaded: LoadedConfig, net_dict: dict[str, Any]) -> dict[str, Any]:
    """Call this before the build, which edits net dicts in place.

    The texts are literals, in which `{"#code": SOURCE}` stands for an expression and `{"#opaque": WHAT}` for a value
    that cannot be written out. `definitions` must run before the expressions.
    """
    config = loaded.config
    writer = Writer()
    layers = {name: layer for name, layer in net_dict.items() if not name.startswith("#")}
    keys = ["extern_data"] if config.has("extern_data") else ["num_inputs", "num_outputs"]
    data = {key: _value(config, key) for key in keys if config.has(key)}
    return {"network": repr(writer.plain(layers)), "data": repr(writer.plain(data)), "definitions": writer.definitions}


def settings(loaded: LoadedConfig) -> str:
    """The other keys that the build read."""
    keys = sorted(key for key in (loaded.keys_read | {"behavior_version"}) - _HANDLED if loaded.config.has(key))
    return repr(Writer().plain({key: _value(loaded.config, key) for key in keys}))


def _value(config: Any, key: str) -> Any:
    if config.is_typed(key):
        return config.typed_value(key)
    text = config.value(key, None)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


class Writer:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._dims: dict[int, str] = {}

    def plain(self, value: Any) -> Any:
        import numpy

        if isinstance(value, numpy.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"#code": f"float('{value}')"}
        if value is None or isinstance(value, (bool, int, float, str, bytes)):
            return value
        if isinstance(value, dict):
            return {key: self.plain(item) for key, item in value.items()} if _plain_keys(value) else _opaque(value)
        if isinstance(value, (list, tuple)):
            items = [self.plain(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if hasattr(value, "get_same_base") and not getattr(value, "special", False):
            return {"#code": self._dim(value)}
        return _opaque(value)

    def _dim(self, tag: Any) -> str:
        base = eras.same_base(tag)
        if id(base) not in self._dims:
            if not self.definitions:
                self.definitions.append("from returnn.tf.util.data import DimensionTag")
            name = self._dims[id(base)] = f"dim{len(self._dims)}"
            kind = str(getattr(base.kind, "name", base.kind) or "unspecified").capitalize()
            self.definitions.append(
                f"{name} = DimensionTag(kind=DimensionTag.Types.{kind}, description={base.description!r}, "
                f"dimension={base.dimension!r})"
            )
        return self._dims[id(base)]


def _plain_keys(mapping: dict[Any, Any]) -> bool:
    return all(key is None or isinstance(key, (str, int)) for key in mapping)


def _opaque(value: Any) -> dict[str, str]:
    return {"#opaque": "a function" if callable(value) else f"a value of type {type(value).__name__}"}
