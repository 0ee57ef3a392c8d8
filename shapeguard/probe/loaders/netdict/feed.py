"""Decides what a net dict runs on: the values of its placeholders, and the size of its seeded weights."""

from __future__ import annotations

from typing import Any, Mapping

import numpy
import tensorflow as tf

from ...numerics import fingerprint, seeded
from ..returnn import eras


def feeds(extern: Mapping[str, Any]) -> list[dict[Any, Any]]:
    """Return the feed of each pass. A graph for training also scores the dev set, so its train flag is off, then on.

    All inputs get the same lengths, so that it makes no difference when a revision takes two dims for one.
    """
    feed: dict[Any, Any] = {}
    given = {name: data for name, data in sorted(extern.items()) if _is_placeholder(data.placeholder)}
    for name, data in sorted(given.items(), key=lambda item: not _is_audio(item[1])):
        _feed_data(name, data, feed)
    for op in tf.compat.v1.get_default_graph().get_operations():
        if op.type == "Placeholder" and op.outputs[0] not in feed and op.outputs[0].shape.ndims == 0:
            # These are the train flag, the batch's size, and counters of steps.
            tensor = op.outputs[0]
            feed[tensor] = False if tensor.dtype == tf.bool else seeded.BATCH if "batch_dim" in op.name else 0
    flags = [tensor for tensor in feed if tensor.op.name.endswith("train_flag") and tensor.consumers()]
    return [feed, {**feed, **dict.fromkeys(flags, True)}] if flags else [feed]


def _is_placeholder(tensor: Any) -> bool:
    return tensor is not None and tensor.op.type == "Placeholder"


def _is_audio(data: Any) -> bool:
    return seeded.is_audio(data.dtype, [size for size in data.batch_shape if size is not None])


def _feed_data(name: str, data: Any, feed: dict[Any, Any]) -> None:
    shape = [seeded.BATCH if axis == data.batch_dim_axis else size for axis, size in enumerate(data.batch_shape)]
    dynamic = sorted((axis for axis, size in enumerate(shape) if size is None), key=lambda a: a != data.time_dim_axis)
    sizes, lengths = eras.sizes(data), {}
    for axis, wanted in zip(dynamic, seeded.sequence_lengths(seeded.FRAMES, len(dynamic), _is_audio(data))):
        size, along = sizes.get(axis, (None, None))
        if size is not None:
            while size.op.type == "Identity":
                size = size.op.inputs[0]
            wanted = feed.setdefault(size, wanted if size.shape.ndims else wanted.max())
        shape[axis] = int(wanted.max())
        if along == [data.batch_dim_axis]:
            lengths[axis] = fingerprint.along(wanted, data.batch_dim_axis, len(shape))
    feed[data.placeholder] = seeded.data(name, shape, data.dtype, data.dim if data.sparse else None, lengths)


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
