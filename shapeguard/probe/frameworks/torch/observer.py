"""Observes a model's step in several passes: for its layers, for the axes that are dynamic, and for its values."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Callable

from ... import failure
from ...numerics.batches import Batch
from ...numerics.passes import Pass
from ...protocol.messages import Build, Trial
from ...protocol.snapshot import Snapshot
from . import layers
from .calls import Recorder
from .initial import InitialDraws
from .model import Model
from .passes import Observed, Passes, Step, reset_generators
from .tensors import Adapter
from .training import Training


def observe(
    step: Step,
    adapter: Adapter,
    values: bool,
    format: int,
    try_laws: Callable[[Recorder], list[Trial]] = lambda first: [],
) -> Build:
    """Build the step's snapshot. `try_laws` gets the first pass while its dims still have their sizes."""
    initial = InitialDraws() if values and format > 1 else None
    reset_generators()
    with initial or contextlib.nullcontext():
        root = step.make_model()
    model = Model(root, adapter, step.checkpoint(), format)
    passes = Passes(step, model)
    training = initial and Training(passes, initial)
    model.seed()
    if training:
        model.remember()
    so_far: list[tuple[Batch, bool]] = []

    def record(batch: Batch, train_flag: bool, values: bool, is_first: bool = False) -> Observed:
        so_far.append((batch, train_flag))
        item = Pass(batch, backward=bool(training and train_flag and values))
        observed = passes.record(item, train_flag, values=values, follows=is_first)
        if training:
            training.finish_pass(item, observed, train_flag, is_main=values)
        return observed

    def checked(observed: Observed) -> Recorder:
        if observed.failed:
            _raise_as_ours_or_the_configs(observed.failed, step, model, so_far)
        return observed.recorder

    main, first = step.main, record(step.main, step.trains, values, is_first=True)
    # A model may refuse labels that are as long as its input.
    for batch in main.with_labels_that_may_fit(step.labels) if first.failed and format > 1 else ():
        if batch != main and not (other := record(batch, step.trains, values, is_first=True)).failed:
            main, first, so_far[:] = batch, other, so_far[-1:]
            break
        del so_far[1:]
    recorded = [checked(first)]
    reader = layers.LayerReader(model, recorded[0])
    trials = try_laws(recorded[0])
    if values and step.trains:
        recorded.append(checked(record(main, False, values)))
    # The sequences are fewer and longer, so that only the batch axis can have both of the batch sizes.
    longer = replace(main, frames=(2 * max(main.frames) + 7, max(main.frames) + 6))
    found = reader.layers(checked(record(longer, step.trains, False)), (len(main.frames), len(longer.frames)))
    if values:
        found = layers.with_values(found, recorded, model)
    del recorded[1:]
    run = training.measure(main, first, found) if training else None
    return Build(Snapshot(tuple(found), run=run), layers.signatures(found), tuple(trials))


def _raise_as_ours_or_the_configs(
    failed: failure.ConfigFailure, step: Step, model: Model, so_far: list[tuple[Batch, bool]]
) -> None:
    """Raise the config's failure, unless a new model gets through the same passes unseeded and unobserved."""
    reset_generators()
    step.make_model()
    passes = Passes(step, model)
    if all(passes.runs_unobserved(Pass(batch), train_flag) for batch, train_flag in so_far):
        reason = f"the model fails only while shapeguard seeds and observes it: {failure.summary(failed.error)}"
        raise failure.ProbeError(reason) from failed.error
    raise failed
