"""Gives a graph's variables their seeded values, and puts them back after a pass."""

from __future__ import annotations

from typing import Any, Hashable, Mapping, NamedTuple

import numpy
import tensorflow as tf

from ...numerics import seeded
from ...protocol.snapshot import Seed

_BYTES_AT_A_TIME = 1 << 27


class Owner(NamedTuple):
    """The layer that holds a variable. The fields are those of `seeded.VariableSpec`."""

    layer: str
    instance: Hashable
    deviation: float
    holds_constants: bool = False
    """Whether it is a layer that only provides its variable, which is a constant unless it is trained."""


class Variables:
    def __init__(self, owners: Mapping[Any, Owner], format: int, step: int, given: Mapping[str, Seed | None]) -> None:
        """Prepare to seed the floats among `owners`, whose keys are `ref()`s. Other variables use their initializer."""
        variables = tf.compat.v1.global_variables() + tf.compat.v1.local_variables()
        trainable = {item.ref() for item in tf.compat.v1.trainable_variables()}
        self._owners, self._format, self._step, self._given = owners, format, step, given
        owned = [item for item in variables if item.ref() in owners]
        self._state = [item for item in owned if item.ref() not in trainable and item.dtype.base_dtype != tf.string]
        self._state_values: list[Any] = []
        constants = {
            item.ref()
            for item in self._state
            if format > 1 and owners[item.ref()].holds_constants and _is_constant(item.initial_value)
        }
        # A variable that carries a state from one batch to the next has no size yet.
        floats = [item for item in owned if item.dtype.base_dtype.is_floating and item.shape.is_fully_defined()]
        self._seeded = [item for item in floats if item.ref() not in constants]
        self._setters = {}
        for variable in self._seeded:
            holder = tf.compat.v1.placeholder(variable.dtype.base_dtype, variable.shape)
            self._setters[variable.ref()] = holder, tf.group(tf.compat.v1.assign(variable, holder))
        self._steps = tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.GLOBAL_STEP)
        self._others = [item for item in variables if item.ref() not in self._setters]
        self._constant_vectors = {
            item.ref(): item.initial_value
            for item in self._seeded
            if len(seeded.squeezed(item.shape.as_list())) < 2 and _is_constant(item.initial_value)
        }
        self._kept: list[tuple[Any, Any]] = []
        self.order_dependent: dict[str, list[str]] = {}
        self.seeds: dict[str, Seed] = {}
        """Only one of the two is filled, the first in format 1."""

    def keep(self, values: Mapping[str, Any]) -> None:
        """Seed no variable, and give those that have `values` these. Do this before `load`."""
        self._others, self._seeded, self._constant_vectors = [*self._seeded, *self._others], [], {}
        self._kept = [(item, values[item.op.name]) for item in self._others if item.op.name in values]

    def load(self, session: Any, positive: bool = False) -> None:
        initial = dict(zip(self._constant_vectors, session.run(list(self._constant_vectors.values()))))
        specs = [self._spec(variable, initial.get(variable.ref())) for variable in self._seeded]
        seeds = seeded.seeds(specs, self._given)
        if self._format == 1:
            self.order_dependent = seeded.order_dependent(specs)
        else:
            self.seeds = {spec.name: seed for spec, seed in zip(specs, seeds)}
        batch: list[tuple[Any, Any, Any]] = []
        for variable, spec, seed in zip(self._seeded, specs, seeds):
            batch.append((*self._setters[variable.ref()], seeded.variable_values(seed, spec.shape, positive)))
            if sum(item[2].nbytes for item in batch) > _BYTES_AT_A_TIME or variable is self._seeded[-1]:
                session.run([setter for _, setter, _ in batch], {holder: value for holder, _, value in batch})
                batch = []
        self.set_step(session, self._step)
        _assign(session, self._kept)
        done = {item.ref() for item in (*self._steps, *(variable for variable, _ in self._kept))}
        session.run([item.initializer for item in self._others if item.ref() not in done])
        self._state_values = session.run(self._state)

    def set_step(self, session: Any, step: int) -> None:
        _assign(session, [(item, step) for item in self._steps])

    def restore(self, session: Any) -> dict[str, Any]:
        """Put back the variables that are not trained, and return the differences of those that a pass has changed."""
        if not self._state:
            return {}
        found = zip(self._state, self._state_values, session.run(self._state))
        moved = [item for item in found if numpy.asarray(item[1]).tobytes() != numpy.asarray(item[2]).tobytes()]
        _assign(session, [(variable, before) for variable, before, _ in moved])
        return {
            variable.op.name: numpy.float64(1) * after - before if numpy.shape(after) == numpy.shape(before) else after
            for variable, before, after in moved
        }

    def _spec(self, variable: Any, constant: Any) -> seeded.VariableSpec:
        owner, shape = self._owners[variable.ref()], variable.shape.as_list()
        is_uniform = constant is not None and bool(constant.size) and constant.min() == constant.max()
        is_scale = is_uniform and seeded.is_scale(constant.min(), self._format)
        deviation = None if len(shape) < 2 or constant is not None else owner.deviation
        sizes = seeded.squeezed(shape)
        return seeded.VariableSpec(variable.op.name, owner.layer, shape, sizes, is_scale, deviation, owner.instance)


def _assign(session: Any, values: list[tuple[Any, Any]]) -> None:
    if values:
        session.run(
            [item.initializer for item, _ in values], {item.initializer.inputs[1]: value for item, value in values}
        )


def _is_constant(tensor: Any) -> bool:
    op = tensor.op
    varies = op._is_stateful or op.type.startswith(("Placeholder", "Stateless"))
    return not varies and all(map(_is_constant, op.inputs))
