"""Inspects and edits a finished graph with TensorFlow 1's control flow, in which a loop is part of the one graph."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Collection, Iterable, Iterator

import numpy
import tensorflow as tf

from .float64 import Float64Session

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


def upstream(op: Any) -> set[Any]:
    reached, pending = {op}, [op]
    while pending:
        fresh = {tensor.op for tensor in pending.pop().inputs} - reached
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


def rewire(reader: Any, old: Any, new: Any) -> None:
    for index in [index for index, tensor in enumerate(reader.inputs) if tensor is old]:
        reader._update_input(index, new)


def session(float64: bool = False) -> Any:
    """Open a session that runs the graph as it is written, on one thread."""
    options = tf.compat.v1.ConfigProto(
        inter_op_parallelism_threads=1, intra_op_parallelism_threads=1, allow_soft_placement=True
    )
    options.graph_options.rewrite_options.disable_meta_optimizer = True
    options.graph_options.optimizer_options.opt_level = -1
    # An op that has no kernel for the CPU then fails only what needs it.
    options.graph_options.place_pruned_graph = True
    return Float64Session(options) if float64 else tf.compat.v1.Session(config=options)
