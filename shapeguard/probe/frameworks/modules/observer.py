"""Observes a model's step in several passes: for its layers, for the axes that are dynamic, and for its values."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

from ... import failure
from ...numerics.batches import Batch
from ...numerics.inspector import Inspector
from ...numerics.passes import Pass
from ...protocol.messages import Build, Job, Trial
from ...protocol.snapshot import Snapshot
from . import layers
from .adapter import Adapter
from .calls import Recorder
from .initial import InitialDraws
from .model import Model
from .passes import Observed, Passes, Step
from .replay import Replay
from .training import Training


def observe(
    step: Step,
    adapter: Adapter,
    job: Job,
    try_laws: Callable[[Recorder], list[Trial]] = lambda first: [],
    made: tuple[Any, InitialDraws] | None = None,
) -> Build:
    """Build the step's snapshot. `try_laws` gets the first pass while its dims still have their sizes.

    `made` is the model with the draws of its variables, if the loader has had to make it already.
    """
    values, format = job.values, job.format
    measures_training = values and format > 1
    root, initial = made or _make(step, adapter, is_watched=measures_training and not job.checkpoint)
    model = adapter.model_class(root, adapter, step.checkpoint(), dict(job.seeds))
    if job.checkpoint:
        model.keep([item for _, _, item in model.variables])
    elif step.is_self_contained:
        model.keep(model.pretrained_variables(initial))
    passes = Passes(step, model, job.float64)
    replay = Replay(passes, Inspector(job.inspection, job.tensors)) if job.inspection else None
    training = Training(passes, initial, replay, job) if measures_training else None
    model.seed()
    if training:
        model.remember()
    so_far: list[Pass] = []

    def record(item: Pass, values: bool, is_first: bool = False) -> Observed:
        so_far.append(item)
        trains = bool(training and step.trains and values and not item.in_eval)
        item = item._replace(backward=trains and job.needs("gradient"))
        observed = passes.record(item, values=values, follows=is_first)
        if training:
            training.finish_pass(item, observed, is_main=values)
        return observed

    def checked(observed: Observed) -> Recorder:
        if observed.failed:
            _raise_as_ours_or_the_configs(observed.failed, step, model, so_far)
        return observed.recorder

    def fitted(batch: Batch, values: bool, is_first: bool = False) -> tuple[Batch, Observed]:
        """Record a pass. A model may refuse labels that are as long as its input, and then gets other ones."""
        start, first = len(so_far), record(Pass(batch), values, is_first)
        for other in batch.with_labels_that_may_fit(step.labels) if first.failed and format > 1 and step.labels else ():
            if other != batch and not (observed := record(Pass(other), values, is_first)).failed:
                del so_far[start:-1]
                return other, observed
            del so_far[start + 1 :]
        return batch, first

    main, first = fitted(step.main, values, is_first=True)
    recorded = [checked(first)]
    reader = layers.LayerReader(model, recorded[0])
    trials = try_laws(recorded[0])
    in_eval = Pass(main, in_eval=True)
    if values and step.trains:
        recorded.append(checked(record(in_eval, values)))
    resized, batch_sizes = recorded[0], None
    if not step.is_self_contained:
        longer = main.resized()
        longer, observed = fitted(longer, False) if job.inputs else (longer, record(Pass(longer), False))
        resized, batch_sizes = checked(observed), (len(main.frames), len(longer.frames))
    if measures_training:
        passes.growing = reader.add_further_results(recorded, resized)
    found = reader.layers(resized, batch_sizes, lists_owners=step.is_self_contained)
    if values:
        found = layers.with_values(found, recorded, model)
    if training and step.trains:
        training.add_outputs(in_eval, recorded[1], found)
    del recorded[1:]
    read = model.modules_read(recorded[0].flow)
    run = training.measure(main, first, found) if training else None
    if replay:
        return Build(Snapshot(), findings=replay.findings())
    idle = model.idle_modules(passes.called | read)
    omitted = (f"the modules that were never called: {', '.join(idle)}",) if idle else ()
    return Build(Snapshot(tuple(found), run=run), layers.signatures(found), tuple(trials), not_exercised=omitted)


def _make(step: Step, adapter: Adapter, is_watched: bool) -> tuple[Any, InitialDraws]:
    adapter.reset_generators()
    initial = adapter.initial_draws()
    with initial if is_watched else contextlib.nullcontext():
        return step.make_model(), initial


def _raise_as_ours_or_the_configs(failed: failure.ConfigFailure, step: Step, model: Model, so_far: list[Pass]) -> None:
    """Raise the config's failure, unless a new model gets through the same passes unseeded and unobserved."""
    model.adapter.reset_generators()
    step.make_model()
    passes = Passes(step, model)
    if all(map(passes.runs_unobserved, so_far)):
        reason = f"the model fails only while shapeguard seeds and observes it: {failure.summary(failed.error)}"
        raise failure.ProbeError(reason) from failed.error
    raise failed
