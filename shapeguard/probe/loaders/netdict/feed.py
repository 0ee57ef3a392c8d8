"""Seeded values for a graph's placeholders and variables."""

from __future__ import annotations

from collections import Counter
from typing import Any, Iterable, Mapping

import numpy
import tensorflow as tf

from ...numerics import fingerprint, seeded
from ..returnn import eras

_BYTES_AT_A_TIME = 1 << 27


def inputs(extern: Mapping[str, Any], ops: Iterable[Any]) -> dict[Any, Any]:
    """All inputs get the same lengths, so that it makes no difference when a revision takes two dims for one."""
    feed: dict[Any, Any] = {}
    given = {name: data for name, data in sorted(extern.items()) if _is_placeholder(data.placeholder)}
    for name, data in sorted(given.items(), key=lambda item: not _is_audio(item[1])):
        _feed_data(name, data, feed)
    for op in ops:
        if op.type == "Placeholder" and op.outputs[0] not in feed and op.outputs[0].shape.ndims == 0:
            # The train flag, the batch's size, and counters of steps.
            tensor = op.outputs[0]
            feed[tensor] = False if tensor.dtype == tf.bool else seeded.BATCH if "batch_dim" in op.name else 0
    return feed


def _is_placeholder(tensor: Any) -> bool:
    return tensor is not None and tensor.op.type == "Placeholder"


def _is_audio(data: Any) -> bool:
    return seeded.is_audio(data.dtype, [size for size in data.batch_shape if size is not None])


def _feed_data(name: str, data: Any, feed: dict[Any, Any]) -> None:
    shape = [seeded.BATCH if axis == data.batch_dim_axis else size for axis, size in enumerate(data.batch_shape)]
    dynamic = sorted((axis for axis, size in enumerate(shape) if size is None), key=lambda a: a != data.time_dim_axis)
    sizes, lengths = eras.sizes(data), {}
    for axis in dynamic:
        wanted = numpy.array(seeded.FURTHER if axis != dynamic[0] else seeded.FRAMES)
        if _is_audio(data) and len(dynamic) == 1:
            wanted *= seeded.SAMPLES_A_FRAME
        size, along = sizes.get(axis, (None, None))
        if size is not None:
            while size.op.type == "Identity":
                size = size.op.inputs[0]
            wanted = feed.setdefault(size, wanted if size.shape.ndims else wanted.max())
        shape[axis] = int(wanted.max())
        if along == [data.batch_dim_axis]:
            lengths[axis] = fingerprint.along(wanted, data.batch_dim_axis, len(shape))
    feed[data.placeholder] = seeded.data(name, shape, data.dtype, data.dim if data.sparse else None, lengths)


class Parameters:
    """A variable's value follows from its layer, its shape and its turn among the like, and never from its name."""

    def __init__(self, owners: Mapping[Any, tuple[str, Any]]) -> None:
        """`owners` has the name of a layer and the layer, by the `ref()` of each variable that a layer holds."""
        variables = tf.compat.v1.global_variables() + tf.compat.v1.local_variables()
        self._owners = owners
        self._seeded = [item for item in variables if item.ref() in owners and item.dtype.base_dtype.is_floating]
        self._setters = {}
        for variable in self._seeded:
            holder = tf.compat.v1.placeholder(variable.dtype.base_dtype, variable.shape)
            self._setters[variable.ref()] = holder, tf.group(tf.compat.v1.assign(variable, holder))
        variables += tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.GLOBAL_STEP)
        self._others = [item for item in variables if item.ref() not in self._setters]
        self._starts = {
            item.ref(): item.initial_value
            for item in self._seeded
            if len(_sizes(item)) < 2 and _is_constant(item.initial_value)
        }
        self.turns: dict[str, list[str]] = {}
        """For each layer, the names of the variables whose values depend on the order in which they were made."""

    def load(self, session: Any) -> None:
        scales = self._scales(session)
        keys = [(self._owners[item.ref()][0], _sizes(item), item.ref() in scales) for item in self._seeded]
        alike = Counter(keys)
        taken: Counter[Any] = Counter()
        self.turns = {}
        batch: list[tuple[Any, Any, Any]] = []
        for variable, key in zip(self._seeded, keys):
            shape, layer = variable.shape.as_list(), self._owners[variable.ref()][1]
            # Layers that are held against each other go by one name, and must get the same values.
            turn = key, taken[key, id(layer)]
            if len(shape) < 2 or variable.ref() in self._starts:
                value = seeded.vector(turn, shape, is_scale=key[2])
            else:
                value = seeded.matrix(turn, shape, _deviation(layer, shape))
            taken[key, id(layer)] += 1
            if alike[key] > 1:
                self.turns.setdefault(key[0], []).append(variable.op.name)
            batch.append((*self._setters[variable.ref()], value))
            if sum(item[2].nbytes for item in batch) > _BYTES_AT_A_TIME or variable is self._seeded[-1]:
                session.run([setter for _, setter, _ in batch], {holder: value for holder, _, value in batch})
                batch = []
        session.run([item.initializer for item in self._others])

    def _scales(self, session: Any) -> set[Any]:
        """A vector that starts as one positive number is a scale or a variance."""
        values = session.run(list(self._starts.values()))
        return {key for key, value in zip(self._starts, values) if value.size and 0 < value.min() == value.max()}


def _sizes(variable: Any) -> tuple[int, ...]:
    return seeded.squeezed(variable.shape.as_list())


def _is_constant(tensor: Any) -> bool:
    op = tensor.op
    varies = op._is_stateful or op.type.startswith(("Placeholder", "Stateless"))
    return not varies and all(map(_is_constant, op.inputs))


def _deviation(layer: Any, shape: list[int]) -> float:
    """That which keeps the variance of the input. Gates and rectifiers pass on only part of it, and get more."""
    if any(source.output.sparse and source.output.dim == shape[0] for source in layer.sources):
        return 1.0
    rectifies = (layer.kwargs or {}).get("activation") in ("relu", "swish", "gelu")
    gain = 2.0 if layer.layer_class in ("rec", "rnn_cell") else 1.4 if rectifies else 1.0
    return float(gain / max(numpy.prod(shape[:-1]), 1) ** 0.5)
