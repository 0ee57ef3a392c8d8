"""Finds a layer's inputs, and from them the dims that it consumes and produces."""

from __future__ import annotations

from typing import Any, Hashable, Iterator

from ...protocol.messages import Signature
from ...protocol.snapshot import BATCH, Shape, Sparseness
from ..returnn import eras


def layers_in(values: list[Any]) -> Iterator[Any]:
    """Yield the layers among some values and inside their containers, breadth first."""
    from returnn.tf.layers.base import LayerBase

    for value in values:
        if isinstance(value, LayerBase):
            yield value
        elif isinstance(value, (list, tuple, dict)):
            values.extend(value.values() if isinstance(value, dict) else value)


def inputs_of(options: dict[str, Any]) -> list[Any]:
    """Return the layers among a layer's options, sources first. Targets and its own previous step are left out."""
    sources = options.get("sources") or ()
    found = {id(layer): layer for layer in layers_in([sources, *(options[key] for key in options if is_option(key))])}
    return sorted(found.values(), key=lambda layer: all(layer is not source for source in sources))


def is_option(key: str) -> bool:
    return not key.startswith("_") and key != "rec_previous_layer"


def shape_of(data: Any) -> Shape:
    sizes = tuple(BATCH if axis == data.batch_dim_axis else size for axis, size in enumerate(data.batch_shape))
    return Shape(sizes, data.time_dim_axis, data.feature_dim_axis)


def _dims(data: Any) -> list[tuple[Hashable, str]]:
    """Return a key and a name for each dim. Where the revision cannot tell dims apart, their sizes are the keys."""
    shape = shape_of(data)
    keys = [size if key is None or size == BATCH else key for key, size in zip(eras.dim_keys(data), shape.sizes)]
    if data.sparse:
        key = eras.sparse_dim_key(data)
        keys.append(data.dim if key is None else key)
    return list(zip(keys, [*shape.axis_names(), str(Sparseness(True, data.dim))]))


def of(layer: Any) -> Signature:
    inputs = inputs_of(layer.kwargs or {"sources": layer.sources})
    return Signature.between((_dims(source.output) for source in inputs), _dims(layer.output))
