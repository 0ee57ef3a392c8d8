"""Inspects and edits a finished graph with TensorFlow 1's control flow, in which a loop is part of the one graph."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Collection, Iterable, Iterator

import numpy
import tensorflow as tf

from ...numerics import seeded

stand_in_ops: dict[Any, str] = {}
"""The ops that a loader has put in the place of real ones. Each has the reason why it cannot run."""


def context_of(tensor: Any) -> Any:
    """Return the loop or the branch outside which the tensor does not exist, if any."""
    op = tensor.op
    context = op._control_flow_context
    return context.outer_context if context is not None and op.type in ("Exit", "RefExit") else context


@contextlib.contextmanager
def inside(context: Any) -> Iterator[None]:
    graph = tf.compat.v1.get_default_graph()
    usual = graph._get_control_flow_context()
    graph._set_control_flow_context(context)
    try:
        yield
    finally:
        graph._set_control_flow_context(usual)


def readers(op: Any) -> set[Any]:
    return {*op._control_outputs, *(reader for output in op.outputs for reader in output.consumers())}


def downstream(ops: Iterable[Any], not_past: Collection[str] = ()) -> set[Any]:
    reached = set(ops)
    pending = list(reached)
    while pending:
        fresh = {op for op in readers(pending.pop()) if op.type not in not_past} - reached
        reached |= fresh
        pending += fresh
    return reached


def reads_values(tensor: Any, sources: Iterable[Any]) -> bool:
    """Return whether the tensor depends on the values of the sources, and not only on their shapes."""
    return tensor.op in downstream((source.op for source in sources), not_past=("Shape", "NextIteration"))


def ops_in_scope(scope: str) -> list[Any]:
    return [op for op in tf.compat.v1.get_default_graph().get_operations() if f"/{scope}/" in f"/{op.name}"]


def tap(tensors: list[Any], context: Any) -> list[list[Any]] | None:
    """Return a list that gets the tensors' values each time that their loop or branch runs, or None if it cannot."""
    gate = _gate(context)
    if gate is None:
        return None
    readings: list[list[Any]] = []

    def read(*arrays: Any) -> bool:
        readings.append([numpy.array(array) for array in arrays])
        return True

    with inside(context), tf.control_dependencies([context.GetControlPivot().op]):
        gate._add_control_input(tf.compat.v1.py_func(read, tensors, tf.bool).op)
    return readings


@functools.lru_cache(maxsize=None)
def _gate(context: Any) -> Any:
    """Return an op that runs whenever the context does: a loop's counter update, or a new op on a branch's result."""
    if context.IsWhileContext():
        merge = next(op for op in context.loop_enters[0].consumers() if op.type == "Merge")
        return merge.inputs[1].op
    for merge in _exits(context)[:1]:
        for index, result in enumerate(merge.inputs):
            if result.op._control_flow_context is context:
                with inside(context):
                    gate = tf.identity(result)
                merge._update_input(index, gate)
                return gate.op
    return None


def _exits(context: Any) -> list[Any]:
    if context.IsWhileContext():
        return [tensor.op for tensor in context.loop_exits]
    tensors = map(tf.compat.v1.get_default_graph().get_tensor_by_name, sorted(context._values))
    own = (tensor for tensor in tensors if tensor.op._control_flow_context is context and tensor.op.type != "Switch")
    found = (reader for tensor in own for reader in tensor.consumers())
    return [op for op in found if op.type == "Merge" and op._control_flow_context is context.outer_context]


@functools.lru_cache(maxsize=None)
def _after(context: Any) -> set[Any]:
    return downstream(_exits(context), not_past=("NextIteration",))


def reaches(tensor: Any, other: Any) -> bool:
    """Return whether `other` can be read in the loop or branch of `tensor`."""
    if other.graph is not tf.compat.v1.get_default_graph():
        return False
    context = context_of(tensor)
    while context is not context_of(other):
        if context is None or other.op in _after(context):
            return False
        context = context.outer_context
    return True


def fix_draws(ops: Iterable[Any]) -> dict[int, Any]:
    """Make each random op give one quantile, so that neither a seed nor the order of axes or draws plays a part.

    Returns each new tensor by the id of the one that it replaces.
    """
    replaced = {}
    for op in ops:
        kind = op.type.replace("Stateless", "").rstrip("V23")
        if kind in _DRAWS:
            drawn = op.outputs[0]
            consumers = list(drawn.consumers())
            with inside(op._control_flow_context):
                replaced[id(drawn)] = _DRAWS[kind](op, tf.zeros_like(drawn))
            for reader in consumers:
                for index in [index for index, tensor in enumerate(reader.inputs) if tensor is drawn]:
                    reader._update_input(index, replaced[id(drawn)])
    return replaced


def may_vary(ops: Iterable[Any]) -> bool:
    """Return whether an op can draw numbers despite `fix_draws`: Python code, or another distribution."""
    return any(
        (op.type.endswith("PyFunc") and op not in stand_in_ops)
        or (op.type.startswith(("Random", "Parameterized")) and op.type not in _DRAWS)
        or op.type.endswith("CandidateSampler")
        for op in ops
    )


def _normal(op: Any, zeros: Any) -> Any:
    return zeros + seeded.NORMAL_QUANTILE


_DRAWS: dict[str, Callable[[Any, Any], Any]] = {
    "RandomUniform": lambda op, zeros: zeros + seeded.QUANTILE,
    "RandomUniformInt": lambda op, zeros: zeros + (op.inputs[-2] + op.inputs[-1]) // 2,
    "RandomStandardNormal": _normal,
    "RandomNormal": _normal,
    "TruncatedNormal": _normal,
    "RandomShuffle": lambda op, zeros: tf.reverse(op.inputs[0], [0]),
    "Multinomial": lambda op, zeros: zeros + tf.argmax(op.inputs[0], 1, zeros.dtype)[:, None],
}
