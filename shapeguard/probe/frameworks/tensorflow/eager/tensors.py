"""Reads and writes the memory of eager tensors."""

from __future__ import annotations

from typing import Any, Hashable

import numpy
import tensorflow as tf
from tensorflow.python.framework.ops import EagerTensor


def key_of(raw: Any) -> Hashable:
    """Return a tensor's number, which is never used again. A variable has that of the handle which ops get."""
    raw = raw.handle if isinstance(raw, tf.Variable) else raw
    return raw._id if isinstance(raw, EagerTensor) else None


def memory_of(raw: Any) -> Any:
    """Return an array through which a tensor can be written, or None if it has no numbers."""
    raw = raw.read_value() if isinstance(raw, tf.Variable) else raw
    return numpy.asarray(raw._numpy()) if isinstance(raw, EagerTensor) and raw.dtype.is_numpy_compatible else None


def array_of(raw: Any) -> Any:
    array = memory_of(raw)
    return (
        array.astype(numpy.float32) if array is not None and raw.dtype.name.startswith(("bfloat", "float8")) else array
    )


def scalar_of(value: Any) -> Any:
    """Return the number that an op's input is, or None if it has several."""
    array = memory_of(value) if tf.is_tensor(value) else numpy.asarray(value)
    return array.item() if array is not None and array.size == 1 else None
