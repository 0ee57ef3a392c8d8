"""Replaces what the random ops of a graph give, as `numerics.draws` describes."""

from __future__ import annotations

from typing import Any, Callable, Iterable, NamedTuple

import numpy
import tensorflow as tf

from ...numerics.batches import SEQUENCES
from ...numerics.draws import GRID, VARIANTS, Choice
from . import graph

NORMAL = "RandomStandardNormal", "RandomNormal", "TruncatedNormal"
FIXED = ("RandomUniform", "RandomUniformInt", *NORMAL, "RandomShuffle", "Multinomial")
POINTWISE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Add", "AddV2"), numpy.add),
    "Sub": numpy.subtract,
    "Mul": numpy.multiply,
    "RealDiv": numpy.divide,
    "Floor": numpy.floor,
    "Less": numpy.less,
    "LessEqual": numpy.less_equal,
    "Greater": numpy.greater,
    "GreaterEqual": numpy.greater_equal,
    **dict.fromkeys(("Identity", "Reshape", "ExpandDims"), lambda numbers: numbers),
}


class Draw(NamedTuple):
    op: Any
    count: Any
    """The tensor that says how many numbers it draws."""
    choice: Choice | None
    is_branch: bool
    chances: Any
    """For a draw from given probabilities, the tensor that `Tally.add_chances` takes. Else None."""


class Draws:
    """Fixes the random ops among `ops`. Feeding `variant` an index into `VARIANTS` gives other draws."""

    def __init__(self, ops: Iterable[Any], format: int) -> None:
        self.variant = tf.compat.v1.placeholder_with_default(0, [])
        self.replaced: dict[int, Any] = {}
        """Each new tensor by the id of the one that it replaces."""
        self.found: list[Draw] = []
        self._format = format
        for op in ops:
            if kind_of(op) in FIXED:
                self._fix(op)

    def _fix(self, op: Any) -> None:
        drawn = op.outputs[0]
        consumers = list(drawn.consumers())
        outcomes = _outcomes(drawn) if kind_of(op) == "RandomUniform" else None
        choice = None if outcomes is None else Choice.among(outcomes)
        is_branch = drawn.shape.ndims in (0, 1) and (drawn.shape.num_elements() or 0) <= SEQUENCES
        quantiles = [item.normal_quantile if kind_of(op) in NORMAL else item.quantile for item in VARIANTS]
        if choice and choice.rate:
            rare = float(numpy.median(GRID[outcomes == choice.rare]))
            quantiles = [rare if item.is_rare(1 if is_branch else len(GRID)) else quantiles[0] for item in VARIANTS]
        with graph.inside(op._control_flow_context):
            quantile = tf.gather(tf.constant(quantiles, tf.float64), self.variant)
            self.replaced[id(drawn)] = self._fixed(op, tf.zeros_like(drawn), quantile)
            is_weighted = kind_of(op) == "Multinomial"
            chances = tf.reduce_sum(tf.reduce_max(tf.nn.softmax(op.inputs[0]), 1)) if is_weighted else None
            self.found.append(Draw(op, tf.size(drawn), choice, is_branch, chances))
        for reader in consumers:
            graph.rewire(reader, drawn, self.replaced[id(drawn)])

    def _fixed(self, op: Any, zeros: Any, quantile: Any) -> Any:
        if kind_of(op) == "RandomShuffle":
            return tf.reverse(op.inputs[0], [0])
        if kind_of(op) == "Multinomial":
            return zeros + tf.argmax(op.inputs[0], 1, zeros.dtype)[:, None]
        if kind_of(op) != "RandomUniformInt":
            return zeros + tf.cast(quantile, zeros.dtype)
        low, high = op.inputs[-2], op.inputs[-1]
        if self._format == 1:
            return zeros + (low + high) // 2
        return zeros + low + tf.cast(tf.cast(high - low, tf.float64) * quantile, zeros.dtype)


def kind_of(op: Any) -> str:
    return kind_of_type(op.type)


def kind_of_type(op_type: str) -> str:
    return op_type.replace("Stateless", "").rstrip("V23")


def is_random(op: Any) -> bool:
    return kind_of(op) in FIXED or kind_of(op).startswith(("Random", "Parameterized"))


def may_vary(ops: Iterable[Any]) -> bool:
    """Return whether an op can draw numbers despite `Draws`: Python code, or another distribution."""
    return any(
        (op.type.endswith("PyFunc") and op not in graph.stand_in_ops)
        or (op.type.startswith(("Random", "Parameterized")) and op.type not in FIXED)
        or op.type.endswith("CandidateSampler")
        for op in ops
    )


def _outcomes(tensor: Any) -> Any:
    """Apply to `GRID` what the graph does to a uniform draw, until that has two values or meets other tensors."""
    numbers = GRID
    while not Choice.among(numbers):
        readers = [op for op in tensor.consumers() if op.type != "Shape"]
        if len(readers) != 1 or readers[0].type not in POINTWISE:
            break
        operands = readers[0].inputs[:1] if readers[0].type in ("Reshape", "ExpandDims") else readers[0].inputs
        given = [numbers if item is tensor else _constant(item) for item in operands]
        if any(item is None for item in given):
            break
        numbers, tensor = POINTWISE[readers[0].type](*given), readers[0].outputs[0]
    return numbers


def _constant(tensor: Any) -> Any:
    while tensor.op.type in ("Enter", "Switch", "Identity", "Cast"):
        tensor = tensor.op.inputs[0]
    if tensor.op.type in ("Add", "AddV2", "Sub"):
        operands = [_constant(item) for item in tensor.op.inputs]
        return None if None in operands else POINTWISE[tensor.op.type](*operands)
    return float(tf.get_static_value(tensor)) if tensor.op.type == "Const" and tensor.shape.ndims == 0 else None
