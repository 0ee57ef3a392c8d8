"""Runs the updater of a net dict on seeded gradients, and reads what the network's checkpoint holds."""

from __future__ import annotations

from typing import Any, Iterator, Mapping, Sequence

import numpy
import tensorflow as tf

from ... import failure
from ...frameworks.tensorflow import graph
from ...frameworks.tensorflow.run import Run
from ...numerics import fingerprint
from ...protocol.snapshot import Layer, Measurement, NotRun
from ..returnn import updates
from .objective import STEP, Objective

# At a smaller learning rate, as at the end of a schedule, the update would drown in the variables' rounding.
_LEAST_RATE = 1e-3
_RACE = "accumulation may read the next step"


class Update:
    """Create this while the graph can still grow."""

    def __init__(self, objective: Objective, owners: Mapping[str, str], backward: Any) -> None:
        updater = self._updater = objective.updater
        self._owners, self._backward = owners, backward
        self._corners = {name: item for name, item in objective.updated.items() if name in owners}
        slots = {item.ref() for item in updater.optimizer_vars}
        self._initializers = [item.initializer for item in objective.own_variables if item.ref() not in slots]
        # Before 5104523a1 the updater does not keep this tensor.
        rate = updater.learning_rate if hasattr(updater, "learning_rate") else updater.get_current_step_learning_rate()
        self._effective_rate = tf.convert_to_tensor(rate)
        self._rate = tf.compat.v1.placeholder(tf.float32, [])
        self._set_rate = tf.compat.v1.assign(updater.learning_rate_var, self._rate)
        # Before behaviour version 15, accumulation reads the step while it is incremented, in an order that depends
        # on the graph. We set each step ourselves, so the increment can be 0, and the race is noted as a number.
        self._reads_step_late = isinstance(updater.network.global_train_step, tf.Variable)
        for step in tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.GLOBAL_STEP):
            for op in (op for op in step.op.outputs[0].consumers() if op.type.startswith("AssignAdd")):
                graph.rewire(op, op.inputs[1], tf.zeros([], op.inputs[1].dtype))

    def measure(self, run: Run, given: dict[Any, Any], config: Any, epoch: int | None, step: int) -> list[Measurement]:
        from returnn.learning_rate_control import load_learning_rate_control_from_config

        session = run.session

        def rate_at(step: int) -> float:
            run.variables.set_step(session, step)
            return float(numpy.max(session.run(self._effective_rate, given)))

        session.run(self._initializers)
        before = {name: numpy.array(corner, numpy.float64) for name, corner in session.run(self._corners).items()}
        with failure.config_code():
            config.set("learning_rate_file", None)
            control = load_learning_rate_control_from_config(config)
            rate = control.get_learning_rate_for_epoch(epoch or config.int("num_epochs", 0) or 1)
            batches = max(config.int("accum_grad_multiple_step", 1) or 1, 1)
            session.run(self._set_rate, {self._rate: max(rate, _LEAST_RATE)})
            session.run(self._updater.optimizer_init_vars_op)
            for turn, gradient in enumerate(self._backward.feeds()):
                # Of the batches that are accumulated for one update, the first and the last are run.
                for offset in sorted({0, batches - 1}):
                    run.variables.set_step(session, (step // batches + turn) * batches + offset)
                    session.run(self._updater.get_optim_op(), {**given, **gradient})
            effective = rate_at(step)
            settings = {
                **fingerprint.single_numbers({"learning rate": rate}),
                **updates.settings(config, batches, rate_at),
                **fingerprint.single_numbers({_RACE: self._reads_step_late} if batches > 1 else {}),
            }
        if effective < _LEAST_RATE / 1000:
            reason = NotRun("unable", f"its learning rate at step {step} is too small to show; --step N tries another")
            return [Measurement(STEP, "update", not_run=reason)]
        moved = {name: after - before[name] for name, after in session.run(self._corners).items()}
        found = (
            Measurement(self._owners[name], "update", name, values=fingerprint.of_variable(moved[name]))
            for name in moved
        )
        return [Measurement(STEP, "update", numbers=settings), *found]


def saved_otherwise(network: Any, layers: Sequence[Layer]) -> Iterator[Measurement]:
    """Yield the keys of the checkpoint that are no layer's variables, and the variables that it does not hold."""
    try:
        with failure.config_code():
            saveables = network.get_saveable_params_list()
    except failure.ConfigFailure as failed:
        yield Measurement(STEP, "params", not_run=NotRun("fails", failure.summary(failed.error)))
        return
    saved = {
        key
        for item in saveables
        for key in ([spec.name for spec in item.specs] if hasattr(item, "specs") else [item.op.name])
    }
    owners = {variable.name: layer.name for layer in layers for variable in layer.variables}
    for key in sorted(saved - owners.keys()):
        yield Measurement(STEP, "params", key)
    for name in sorted(owners.keys() - saved):
        yield Measurement(owners[name], "params", name, not_run=NotRun("idle", "not saved"))
