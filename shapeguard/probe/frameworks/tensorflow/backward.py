"""Takes the gradients that an optimizer asks for, and those between the layers. The optimizer gets seeded ones.

So a change in the real gradients does not show in the update again, and Adam does not blow up their rounding.
"""

from __future__ import annotations

import contextlib
from typing import Any, Iterable, Iterator, Mapping, Sequence

import tensorflow as tf
from tensorflow.python.ops import gradients as gradients_module

from ...numerics import seeded
from . import graph

_PERIOD = 1021
"""A seeded gradient repeats after this many numbers."""


def owners_of_ops(results: Iterable[tuple[str, Any]]) -> dict[Any, str]:
    """Give each op to the first of the named tensors that needs it. Sources have to come first."""
    owners: dict[Any, str] = {}
    for name, tensor in results:
        pending = [tensor.op]
        while pending:
            op = pending.pop()
            if op not in owners:
                owners[op] = name
                pending += [item.op for item in op.inputs if item.op.type != "NextIteration"]
    return owners


class Backward:
    def __init__(self, outputs: Sequence[tuple[str, Any]], owners: Mapping[Any, str]) -> None:
        """Give each reader of a layer's output a copy of its own, whose gradient is what that reader passes back."""
        self._edges: dict[tuple[str, str], Any] = {}
        self.of_edges: dict[tuple[str, str], Any] = {}
        """By the reader and the layer that it reads: the gradient, or None."""
        self.of_variables: dict[str, Any] = {}
        self._seeded = tf.compat.v1.placeholder(tf.float32, [_PERIOD])
        self._numbers = 0
        for name, tensor in outputs:
            # A layer's output can be a variable itself.
            if (
                isinstance(tensor, tf.Tensor)
                and tensor.dtype.is_floating
                and graph.context_of(tensor) is None
                and owners.get(tensor.op) == name
            ):
                for op in tensor.consumers():
                    if op in owners and (edge := (owners[op], name)) not in self._edges:
                        self._edges[edge] = tf.identity(tensor)
                    if op in owners:
                        graph.rewire(op, tensor, self._edges[owners[op], name])

    def take(self, loss: Any, variables: Sequence[Any]) -> None:
        """Take the gradients without an optimizer."""
        with self._with_edges():
            self._keep(zip(gradients_module.gradients(loss, list(variables)), variables))

    @contextlib.contextmanager
    def intercepting(self, originals: Mapping[str, Any]) -> Iterator[None]:
        """Keep the gradients that any optimizer computes, and hand it seeded ones.

        It may be given small variables in place of the real ones, which `originals` has by the small ones' names.
        """
        optimizer = tf.compat.v1.train.Optimizer
        usual = optimizer.compute_gradients

        def compute_gradients(instance: Any, loss: Any, var_list: Any, *args: Any, **options: Any) -> Any:
            # Until 2022, RETURNN took a second gradient after the update, for decoupled constraints.
            follows_update = bool(tf.compat.v1.get_default_graph()._control_dependencies_stack)
            with contextlib.nullcontext() if follows_update else self._with_edges():
                found = usual(
                    instance, loss, [originals.get(item.op.name, item) for item in var_list], *args, **options
                )
            self._keep(() if follows_update else found)
            return [(None if pair[0] is None else self._stand_in(item), item) for pair, item in zip(found, var_list)]

        optimizer.compute_gradients = compute_gradients
        try:
            yield
        finally:
            optimizer.compute_gradients = usual

    def feeds(self) -> list[dict[Any, Any]]:
        """Return the feeds of the two seeded gradients. The norm of the small one does not grow with the model."""
        large, small = seeded.gradients([_PERIOD])
        return [{self._seeded: large}, {self._seeded: small * min(1, _PERIOD / max(self._numbers, 1)) ** 0.5}]

    @contextlib.contextmanager
    def _with_edges(self) -> Iterator[None]:
        usual = gradients_module.gradients

        def gradients(ys: Any, xs: Any, *args: Any, **options: Any) -> Any:
            gradients_module.gradients = usual
            found = usual(ys, [*xs, *self._edges.values()], *args, **options)
            for edge, gradient in zip(self._edges, found[len(xs) :]):
                self.of_edges[edge] = _sum(self.of_edges.get(edge), gradient)
            return found[: len(xs)]

        gradients_module.gradients = gradients
        try:
            yield
        finally:
            gradients_module.gradients = usual

    def _keep(self, found: Iterable[tuple[Any, Any]]) -> None:
        for gradient, variable in found:
            self.of_variables[variable.op.name] = _sum(self.of_variables.get(variable.op.name), gradient)

    def _stand_in(self, variable: Any) -> Any:
        count = variable.shape.num_elements()
        self._numbers += count
        repeated = tf.tile(self._seeded, [count // _PERIOD + 1])[:count]
        return tf.cast(tf.reshape(repeated, variable.shape), variable.dtype.base_dtype)


def _sum(so_far: Any, gradient: Any) -> Any:
    if gradient is None:
        return so_far
    return tf.convert_to_tensor(gradient) if so_far is None else so_far + tf.convert_to_tensor(gradient)
