"""Turns the values of a config into Python literals, which can be sent to another process and written as source."""

from __future__ import annotations

import math
from typing import Any

CODE = "#code"
"""`{CODE: SOURCE}` stands for an expression."""
OPAQUE = "#opaque"
"""`{OPAQUE: DESCRIPTION}` stands for a value that cannot be written as source."""
DIM_IMPORT = "from returnn.tf.util.data import DimensionTag"


class LiteralWriter:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        """The statements that define the dim tags which the expressions name. They need DIM_IMPORT."""
        self._dim_names: dict[int, str] = {}

    def literal(self, value: Any) -> Any:
        if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {CODE: f"float('{value}')"}
        if value is None or isinstance(value, (bool, int, float, str, bytes)):
            return value
        if isinstance(value, dict) and all(key is None or isinstance(key, (str, int)) for key in value):
            return {key: self.literal(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            items = [self.literal(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if hasattr(value, "get_same_base") and not getattr(value, "special", False):
            return {CODE: self._dim_name(base_dim(value))}
        return {OPAQUE: "a function" if callable(value) else f"a value of type {type(value).__name__}"}

    def _dim_name(self, dim: Any) -> str:
        if id(dim) not in self._dim_names:
            name = self._dim_names[id(dim)] = f"dim{len(self._dim_names)}"
            kind = str(getattr(dim.kind, "name", dim.kind) or "unspecified").capitalize()
            self.definitions.append(
                f"{name} = DimensionTag(kind=DimensionTag.Types.{kind}, description={dim.description!r}, "
                f"dimension={dim.dimension!r})"
            )
        return self._dim_names[id(dim)]


def base_dim(tag: Any) -> Any:
    """Follow a dim tag's `same_as` links. RETURNN's `get_same_base` hangs on their cycles, made before 555f33376."""
    chain = [tag]
    while chain[-1].same_as is not None and all(chain[-1].same_as is not link for link in chain):
        chain.append(chain[-1].same_as)
    if chain[-1].same_as is not None:
        start = next(index for index, link in enumerate(chain) if link is chain[-1].same_as)
        return min(chain[start:], key=id)
    return chain[-1]
