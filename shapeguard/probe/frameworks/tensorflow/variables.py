"""Gives a graph's variables their seeded values."""

from __future__ import annotations

from typing import Any, Hashable, Mapping, NamedTuple

import tensorflow as tf

from ...numerics import seeded

_BYTES_AT_A_TIME = 1 << 27


class Owner(NamedTuple):
    """The layer that holds a variable. The fields are those of `seeded.VariableSpec`."""

    layer: str
    instance: Hashable
    deviation: float


class Variables:
    def __init__(self, owners: Mapping[Any, Owner]) -> None:
        """Prepare to seed the floats among `owners`, whose keys are `ref()`s. Other variables use their initializer."""
        variables = tf.compat.v1.global_variables() + tf.compat.v1.local_variables()
        self._owners = owners
        self._seeded = [item for item in variables if item.ref() in owners and item.dtype.base_dtype.is_floating]
        self._setters = {}
        for variable in self._seeded:
            holder = tf.compat.v1.placeholder(variable.dtype.base_dtype, variable.shape)
            self._setters[variable.ref()] = holder, tf.group(tf.compat.v1.assign(variable, holder))
        variables += tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.GLOBAL_STEP)
        self._others = [item for item in variables if item.ref() not in self._setters]
        self._constant_vectors = {
            item.ref(): item.initial_value
            for item in self._seeded
            if len(seeded.squeezed(item.shape.as_list())) < 2 and _is_constant(item.initial_value)
        }
        self.order_dependent: dict[str, list[str]] = {}

    def load(self, session: Any) -> None:
        initial = dict(zip(self._constant_vectors, session.run(list(self._constant_vectors.values()))))
        specs = [self._spec(variable, initial.get(variable.ref())) for variable in self._seeded]
        self.order_dependent = seeded.order_dependent(specs)
        batch: list[tuple[Any, Any, Any]] = []
        for variable, value in zip(self._seeded, seeded.variable_values(specs)):
            batch.append((*self._setters[variable.ref()], value))
            if sum(item[2].nbytes for item in batch) > _BYTES_AT_A_TIME or variable is self._seeded[-1]:
                session.run([setter for _, setter, _ in batch], {holder: value for holder, _, value in batch})
                batch = []
        session.run([item.initializer for item in self._others])

    def _spec(self, variable: Any, constant: Any) -> seeded.VariableSpec:
        owner, shape = self._owners[variable.ref()], variable.shape.as_list()
        # A vector that starts as one positive number is a scale or a variance.
        is_scale = bool(constant is not None and constant.size and 0 < constant.min() == constant.max())
        deviation = None if len(shape) < 2 or constant is not None else owner.deviation
        sizes = seeded.squeezed(shape)
        return seeded.VariableSpec(variable.op.name, owner.layer, shape, sizes, is_scale, deviation, owner.instance)


def _is_constant(tensor: Any) -> bool:
    op = tensor.op
    varies = op._is_stateful or op.type.startswith(("Placeholder", "Stateless"))
    return not varies and all(map(_is_constant, op.inputs))
