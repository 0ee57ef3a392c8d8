"""Runs the passes of an inspection, in which each layer reads what its sources gave at the old revision.

A loop counts as one layer: the layers inside it are compared, and are not replaced.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Mapping

import tensorflow as tf

from ...frameworks.tensorflow import graph
from ...frameworks.tensorflow.run import Results
from ...numerics.inspector import Inspector
from ...numerics.passes import Pass
from .values import LayerValues


class Replay:
    def __init__(self, values: LayerValues, inspector: Inspector) -> None:
        """Put an op that can be fed between each layer and its readers. Do this last before the graph is run."""
        self._values, self.inspector = values, inspector
        self._tensors = {name: tensor for name, tensor in values.outputs().items() if _can_be_replaced(tensor)}
        self._first: dict[Any, str] = {}
        """The layer that computes each tensor. A further one that has the same only passes it on."""
        self._stand_ins: dict[str, Any] = {}
        for name, tensor in self._tensors.items():
            if self._first.setdefault(tensor.ref(), name) == name and not inspector.is_reference:
                readers = tensor.consumers()
                self._stand_ins[name] = tf.compat.v1.placeholder_with_default(tensor, tensor.shape)
                for reader in readers:
                    graph.rewire(reader, tensor, self._stand_ins[name])

    def run(self, item: Pass, run_pass: Callable[[Pass, Mapping[Any, Any]], Results]) -> None:
        """Run a pass. The first job writes its tensors, and the second compares them."""
        item, sequences = item._replace(backward=False), len(item.batch.frames)
        own = self._values.tensors(run_pass(item, {}), sequences)
        if self.inspector.is_reference:
            self.inspector.save(item.name, own)
            return
        old = self.inspector.load(item.name, {name: steps[0].keys for name, steps in own.items()})
        if item.name == self.inspector.inspection.output_pass:
            self.inspector.compare_outputs(old, own, self._values.layers.values())
        fed = {
            name: old[name][0]
            for name in self._stand_ins.keys() & old.keys()
            if (old[name][0].shape, old[name][0].dtype) == (own[name][0].array.shape, own[name][0].array.dtype)
        }
        given = {self._stand_ins[name]: array for name, array in fed.items()}
        for name, steps in self._values.tensors(run_pass(item, given), sequences).items():
            first = self._first[self._tensors[name].ref()] if name in self._tensors else name
            is_replaced = first in fed and not self._is_bypassed(name)
            if first != name and first in fed:
                steps = [replace(steps[0], array=fed[first])]
                is_replaced = name in old and fed[first].tobytes() == old[name][0].tobytes()
            self.inspector.compare(item.name, name, old.get(name, ()), steps, is_replaced)

    def _is_bypassed(self, name: str) -> bool:
        """Return whether a reader also takes floats from inside the layer, as `log` does from a `softmax`."""
        readers = [item.name for item in self._values.layers.values() if name in item.sources]
        inner = self._own_ops(name)
        return any(not inner.isdisjoint(self._own_ops(reader)) for reader in readers if reader in self._tensors)

    def _own_ops(self, name: str) -> set[Any]:
        """Return the ops that compute the floats of a layer from the stand-ins. A mere copy has none."""
        tensor = self._tensors[name]
        pending, found = [tensor] if self._first[tensor.ref()] == name else [], set()
        while pending:
            op = pending.pop().op
            if op not in found and not op.type.startswith("Placeholder"):
                found.add(op)
                pending += (item for item in op.inputs if item.dtype.is_floating)
        return found


def _can_be_replaced(tensor: Any) -> bool:
    if not isinstance(tensor, tf.Tensor) or tensor.graph is not tf.compat.v1.get_default_graph():
        return False
    is_plain = tensor.dtype == tensor.dtype.base_dtype and tensor.dtype != tf.string
    return is_plain and graph.context_of(tensor) is None and tensor.op.type != "Placeholder"
