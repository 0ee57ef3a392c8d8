"""Sees each op that TensorFlow runs: it follows data and initial values through them, and hands random ones on."""

from __future__ import annotations

import abc
import os
from typing import Any, Hashable

import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from ...modules.flow import FLOATS, Flow, Operations
from ...modules.initial import InitialDraws
from ..draws import kind_of_type
from . import tensors
from .draws import EagerDraws

_READING_SHAPES = "Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"
_COPYING = "AssignVariableOp", "ReadVariableOp", "Identity", "Cast", "ConcatV2", "Pack", "Reshape", "Transpose"
_MOMENTS = {
    "RandomUniform": ("uniform", 0.5, 12**-0.5),
    "RandomNormal": ("normal", 0.0, 1.0),
    "RandomStandardNormal": ("normal", 0.0, 1.0),
    "TruncatedNormal": ("truncated normal", 0.0, 0.8796),
}


class _Callback(Operations):
    """Calls `observe` after each op."""

    _is_busy = False

    def __enter__(self) -> None:
        op_callbacks.add_op_callback(self._after_op)

    def __exit__(self, *error: Any) -> None:
        op_callbacks.remove_op_callback(self._after_op)

    def key_of(self, raw: Any) -> Hashable:
        return tensors.key_of(raw)

    @abc.abstractmethod
    def observe(self, op: str, inputs: list[Any], outputs: list[Any]) -> None: ...

    def _after_op(self, op: Any, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None) -> None:
        if graph is not None or self._is_busy:
            return
        self._is_busy = True
        try:
            self.observe(os.fsdecode(op), tf.nest.flatten(inputs), tf.nest.flatten(outputs))
        except Exception as error:
            self.own_error = error
        self._is_busy = False


class EagerFlow(_Callback, Flow):
    draws: EagerDraws

    def observe(self, op: str, inputs: list[Any], outputs: list[Any]) -> None:
        self.draws.observe(kind_of_type(op), inputs, outputs)
        self.count += 1
        if not self.follows:
            return
        keys = list(map(self.key_of, inputs))
        self.read.update(keys)
        origins = self._origins_among(keys)
        for raw in outputs if origins else ():
            # A loop keeps its floats in lists, which are of the type `variant`.
            has_floats = op not in _READING_SHAPES and not (raw.dtype.is_integer or raw.dtype.is_bool)
            self.set_origins(raw, origins if has_floats else origins & ~FLOATS)


class EagerInitialDraws(_Callback, InitialDraws):
    def observe(self, op: str, inputs: list[Any], outputs: list[Any]) -> None:
        kind = kind_of_type(op)
        if kind in _MOMENTS or kind in ("RandomUniformInt", "RandomShuffle", "ParameterizedTruncatedNormal"):
            self._note_draw(self.key_of(outputs[0]), _MOMENTS.get(kind), tensors.array_of(outputs[0]))
        elif not op.startswith("Restore"):
            if op == "AssignVariableOp":
                inputs, outputs = inputs[1:], inputs[:1]
            read = [] if op in _READING_SHAPES else inputs[1:] if op == "Fill" else inputs
            # Integers are the shapes and axes of an op, unless they are what a variable is given.
            data = (raw for raw in filter(tf.is_tensor, read) if op == "AssignVariableOp" or not raw.dtype.is_integer)
            sizes = {self.key_of(raw): raw.shape.num_elements() or 0 for raw in data}
            self._note_operation(sizes, list(map(self.key_of, outputs)), op in _COPYING)
