"""Measures all of a step beyond the layers' values on the main batch: from the initial values to the update."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Sequence

from ... import failure
from ...numerics import fingerprint, initial
from ...numerics.batches import Batch
from ...numerics.draws import USUAL
from ...numerics.passes import Pass, Plan, in_order_of_layers
from ...protocol.messages import Job
from ...protocol.snapshot import ENGINE, MAIN_BATCH, NO_GRADIENT, Layer, Measurement, NotRun, StepRun
from . import layers
from .calls import Recorder
from .initial import InitialDraws
from .passes import Observed, Passes
from .replay import Replay


class Training:
    """Create this before the model is seeded, call `finish_pass` after each pass, and `measure` at the end.

    A measurement of a variable gets its layer only then, when the layers are known.
    """

    def __init__(self, passes: Passes, draws: InitialDraws, replay: Replay | None, job: Job) -> None:
        if draws.own_error:
            raise draws.own_error
        self._passes, self._step, self._model = passes, passes.step, passes.model
        self._replay, self._job = replay, job
        self._layers: Sequence[Layer] = ()
        made = self._model.saved_variables() if job.needs("init") and not job.checkpoint else ()
        arrays = ((item, self._model.adapter.array_of(item.raw)) for item in made)
        self._found = [
            initial.measure("", item.name, array, draws.of(item.raw, item.is_trainable))
            for item, array in arrays
            if array is not None
        ]
        self._model.random_buffers = {
            item.name for _, _, item in self._model.variables if draws.of(item.raw, item.is_trainable)
        }

    def finish_pass(self, item: Pass, observed: Observed, is_main: bool = False) -> None:
        """Measure what the pass has left in the variables, and put them back as they were."""
        moved = self._model.restore()
        observed.measurements += self._gradients(item, observed)
        if is_main and not observed.failed:
            state = (Measurement("", "state", name, values=fingerprint.of_variable(moved[name])) for name in moved)
            self._found += [replace(each, batch=item.name) for each in (*observed.measurements, *state)]

    def add_outputs(self, item: Pass, recorder: Recorder, found: Sequence[Layer]) -> None:
        """Measure the outputs of the main batch in eval, which the layers' own values mix with those in training."""
        self._found += [replace(each, batch=item.name) for each in layers.further_values(found, recorder, True)]

    def measure(self, main: Batch, first: Observed, found: Sequence[Layer]) -> StepRun:
        step, recorder, self._layers = self._step, first.recorder, found
        tally = recorder.flow.draws.tally
        so_far = [*self._found, *tally.measurements(), *layers.backward(found, recorder, MAIN_BATCH)]
        computed = {name for name, record in recorder.records.items() if record.is_computed}
        recorder.records.clear()
        owners = layers.variable_owners(found, self._model)

        def run(item: Pass) -> list[Measurement]:
            with self._model.seeded_for(item.batch):
                return with_layers(self._run(item))

        def with_layers(measurements: list[Measurement]) -> list[Measurement]:
            return [item if item.layer else replace(item, layer=owners[item.subject]) for item in measurements]

        plan = Plan(step.name, step.trains, main, step.labels, found, computed, tally.variants())
        replay = self._replay
        result = plan.carry_out(run, with_layers(so_far), self._job.scope)
        for item in plan.passes.values():
            if replay and item.name in replay.inspector.inspection.passes:
                replay.run(item, found)
        with_gradient = {item.subject for item in result.measurements if item.kind == "gradient" and item.values}
        saved = self._model.adapter.saved(self._model, owners, step.name) if self._job.needs("params") else []
        updates = self._updates(owners, with_gradient) if self._job.needs("update") else []
        return replace(
            result,
            autocast=first.autocast,
            measurements=in_order_of_layers([*result.measurements, *saved, *updates], found),
        )

    def _run(self, item: Pass) -> list[Measurement]:
        observed = self._passes.record(item, values=True, layers=self._layers)
        self.finish_pass(item, observed)
        values = layers.further_values(self._layers, observed.recorder, item.in_eval)
        found = [each for each in observed.measurements if each.subject != ENGINE and not item.in_eval]
        found += values if item.draws is USUAL else [replace(each, kind="random") for each in values]
        found += layers.backward(self._layers, observed.recorder, item.name)
        if failed := observed.failed:
            name = failed.layer if any(layer.name == failed.layer for layer in self._layers) else None
            reason = self._reason(item, failure.summary(failed.error), backward=False)
            found = [
                *(each for each in found if each.layer != name),
                Measurement(name or self._step.name, "values", not_run=reason),
            ]
        return [replace(each, batch=item.name) for each in found]

    def _reason(self, item: Pass, error: str, backward: bool) -> NotRun:
        """Say why a pass failed. It is the model's doing only if it fails unobserved too."""
        is_ours = self._passes.runs_unobserved(item._replace(backward=backward))
        self._model.restore()
        self._model.take_gradients()
        return (
            NotRun("unable", f"it fails only while shapeguard observes it: {error}")
            if is_ours
            else NotRun("fails", error)
        )

    def _gradients(self, item: Pass, observed: Observed) -> list[Measurement]:
        gradients = self._model.take_gradients()
        for index, each in enumerate(observed.measurements):
            if each.kind == "gradient" and each.not_run and each.not_run != NO_GRADIENT:
                observed.recorder.backward = None
                if each.fails:
                    observed.measurements[index] = replace(each, not_run=self._reason(item, each.not_run.detail, True))
                return []
        if not item.backward or observed.failed:
            observed.recorder.backward = None
            return []
        return [gradient_of("", name, gradient) for name, gradient in gradients.items()]

    def _updates(self, owners: dict[str, str], with_gradient: set[str]) -> list[Measurement]:
        variables = {item.name: item.raw for _, _, item in self._model.variables if item.name in with_gradient}
        try:
            make, step = self._step.make_optimizer, self._step.name
            return self._model.adapter.updates(make, variables, owners, step) if variables else []
        except failure.ConfigFailure as failed:
            return [Measurement(self._step.name, "update", not_run=NotRun("fails", failure.summary(failed.error)))]


def gradient_of(layer: str, name: str, array: Any) -> Measurement:
    if array is None:
        return Measurement(layer, "gradient", name, not_run=NO_GRADIENT)
    return Measurement(layer, "gradient", name, values=fingerprint.of_variable(array))
