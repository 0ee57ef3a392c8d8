"""A tensor's dims in terms of a layer's inputs, and from that the dims that a layer consumes and produces."""

from __future__ import annotations

from collections import Counter
from typing import Any, Hashable, Iterator

from ..returnn import eras


def inputs_of(options: dict[str, Any]) -> list[Any]:
    """The layers among a layer's options, sources first. Its targets and its own previous step are no inputs."""
    from returnn.tf.layers.base import LayerBase

    found: list[Any] = []
    pending = [options.get("sources"), *(value for key, value in options.items() if is_option(key))]
    for value in pending:
        if isinstance(value, LayerBase) and all(value is not other for other in found):
            found.append(value)
        elif isinstance(value, (list, tuple, dict)):
            pending.extend(value.values() if isinstance(value, dict) else value)
    return sorted(found, key=lambda layer: all(layer is not source for source in options.get("sources") or ()))


def is_option(key: str) -> bool:
    return not key.startswith("_") and key != "rec_previous_layer"


def names(data: Any) -> list[str]:
    """Each axis as the host's `notation.shape` writes it."""
    found = []
    for axis, size in enumerate(data.batch_shape):
        roles = "T" * (axis == data.time_dim_axis) + "F" * (axis == data.feature_dim_axis)
        text = "B" if axis == data.batch_dim_axis else "?" if size is None else str(size)
        found.append("T" if (roles, text) == ("T", "?") else f"{roles}={text}" if roles else text)
    return found


def _dims(data: Any) -> Iterator[tuple[Hashable, str]]:
    """A key and a name for each dim. Where the revision cannot tell dims apart, their sizes do."""
    for axis, (key, name) in enumerate(zip(eras.dim_keys(data), names(data))):
        yield "B" if axis == data.batch_dim_axis else data.batch_shape[axis] if key is None else key, name
    if data.sparse:
        key = eras.sparse_dim_key(data)
        yield data.dim if key is None else key, f"sparse({data.dim or '?'})"


def signature(layer: Any) -> list[list[str]]:
    """`input_dims` and `output_dims`, as `verify_out_shape` would want them."""
    given: Counter[Hashable] = Counter()
    called: dict[Hashable, str] = {}
    for source in inputs_of(layer.kwargs or {"sources": layer.sources}):
        given |= Counter(key for key, _ in _dims(source.output))
        called = {**dict(_dims(source.output)), **called}
    made = Counter(key for key, _ in _dims(layer.output))
    own = dict(_dims(layer.output))
    return [[called[key] for key in (given - made).elements()], [own[key] for key in (made - given).elements()]]
