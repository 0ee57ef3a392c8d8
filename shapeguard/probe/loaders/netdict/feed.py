"""Decides what a net dict runs on: the values of its placeholders, and the size of its seeded weights."""

from __future__ import annotations

import functools
from typing import Any, Mapping

import numpy
import tensorflow as tf

from ...numerics import batches, fingerprint
from ...numerics.batches import Batch
from ...numerics.given import InputSpec
from ...protocol.snapshot import BATCH, Shape
from ..returnn import eras


def feeds(extern: Mapping[str, Any], batch: Batch) -> list[dict[Any, Any]]:
    """Return the feed of each pass. A graph for training also scores the dev set, so its train flag is off, then on.

    On the main batch all inputs get the same lengths, so it does not matter if a revision takes two dims for one.
    """
    feed: dict[Any, Any] = {}
    given = {name: data for name, data in sorted(extern.items()) if _is_placeholder(data.placeholder)}
    for name, data in sorted(given.items(), key=lambda item: (not batch.holds(item[0]), not _is_audio(item[1]))):
        _feed_data(name, data, batch, feed)
    for tensor in _scalar_placeholders():
        feed.setdefault(
            tensor, False if tensor.dtype == tf.bool else len(batch.frames) if "batch_dim" in tensor.name else 0
        )
    return [feed, {**feed, **dict.fromkeys(train_flags(), True)}] if train_flags() else [feed]


def train_flags() -> list[Any]:
    """Return the placeholders of the train flag that the graph reads."""
    return [tensor for tensor in _scalar_placeholders() if tensor.op.name.endswith("train_flag") and tensor.consumers()]


def keys_in_use(extern: Mapping[str, Any]) -> list[str]:
    return [name for name, data in extern.items() if _is_placeholder(data.placeholder) and data.placeholder.consumers()]


def specs(extern: Mapping[str, Any], main: str, trains: bool) -> dict[str, InputSpec]:
    """Describe the inputs by their keys in the config."""
    found, used = {}, keys_in_use(extern)
    for name, data in extern.items():
        key = name[len("data:") :]
        sizes = tuple(BATCH if axis == data.batch_dim_axis else size for axis, size in enumerate(data.batch_shape))
        is_needed = name in used and (trains or key == main or (data.available_for_inference and "float" in data.dtype))
        found[key] = InputSpec(
            Shape(sizes, data.time_dim_axis), data.dtype, data.dim if data.sparse else None, is_needed
        )
    return found


def label_keys(extern: Mapping[str, Any], main: str) -> list[str]:
    """Return the inputs in use that hold integers along a time dim which the main input does not have."""
    used = {name: extern[name] for name in keys_in_use(extern)}
    times = {name: _lengths_of(data, data.time_dim_axis) for name, data in sorted(used.items())}
    own = {name for name, size in times.items() if size is not None and size is not times.get(f"data:{main}")}
    # A language model has only labels.
    return [name for name in times if name in own and "int" in used[name].dtype] if f"data:{main}" in used else []


@functools.lru_cache(maxsize=None)
def _scalar_placeholders() -> list[Any]:
    """Return the train flag, the batch's size, and counters of steps. The first call has to follow construction."""
    ops = tf.compat.v1.get_default_graph().get_operations()
    return [op.outputs[0] for op in ops if op.type == "Placeholder" and op.outputs[0].shape.ndims == 0]


def _lengths_of(data: Any, axis: int | None) -> Any:
    size, _ = eras.sizes(data).get(axis, (None, None)) if axis is not None else (None, None)
    while size is not None and size.op.type == "Identity":
        size = size.op.inputs[0]
    return size


def _is_placeholder(tensor: Any) -> bool:
    return tensor is not None and tensor.op.type == "Placeholder"


def _is_audio(data: Any) -> bool:
    return batches.is_audio(data.dtype, [size for size in data.batch_shape if size is not None])


def _feed_data(name: str, data: Any, batch: Batch, feed: dict[Any, Any]) -> None:
    shape = [len(batch.frames) if axis == data.batch_dim_axis else size for axis, size in enumerate(data.batch_shape)]
    dynamic = sorted((axis for axis, size in enumerate(shape) if size is None), key=lambda a: a != data.time_dim_axis)
    sizes, lengths = eras.sizes(data), {}
    for axis, wanted in zip(dynamic, batch.lengths(name, len(dynamic), _is_audio(data))):
        size, (_, along) = _lengths_of(data, axis), sizes.get(axis, (None, None))
        if size is not None:
            wanted = feed.setdefault(size, wanted if size.shape.ndims else wanted.max())
        shape[axis] = int(wanted.max())
        if along == [data.batch_dim_axis]:
            lengths[axis] = fingerprint.along(wanted, data.batch_dim_axis, len(shape))
    feed[data.placeholder] = batch.data(
        name, shape, data.dtype, data.dim if data.sparse else None, lengths, data.batch_dim_axis
    )


def deviation(layer: Any, variable: Any) -> float:
    """Return the standard deviation that keeps the input's variance. Gates and rectifiers lose some, and get more."""
    if not variable.shape.ndims or not variable.shape.is_fully_defined():
        return 1.0
    shape = variable.shape.as_list()
    if any(source.output.sparse and source.output.dim == shape[0] for source in layer.sources):
        return 1.0
    rectifies = (layer.kwargs or {}).get("activation") in ("relu", "swish", "gelu")
    gain = 2.0 if layer.layer_class in ("rec", "rnn_cell") else 1.4 if rectifies else 1.0
    return float(gain / max(numpy.prod(shape[:-1]), 1) ** 0.5)
