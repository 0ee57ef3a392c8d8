"""Observes a model's step in several passes: for its layers, for its values, and for the axes that are dynamic."""

from __future__ import annotations

import functools
from types import FrameType
from typing import Any, Callable, List, Protocol, Sequence, Tuple

import torch

from ... import failure
from ...numerics import seeded
from ...protocol.messages import Build, Trial
from ...protocol.snapshot import Snapshot
from . import layers
from .calls import LayerNames, Recorder, TensorRecord, arguments_of
from .model import ROOT, Model
from .tensors import Adapter

_Passes = List[Tuple[Sequence[int], bool]]
"""The sequence lengths and the train flag of each pass."""


class Step(Protocol):
    """A model and the step that runs it, as a loader provides them."""

    name: str
    trains: bool

    def make_model(self) -> Any:
        """Return a new model. An exception from here is the config's."""

    def make_batch(self, frames: Sequence[int], train_flag: bool) -> dict[str, Any]:
        """Prepare a pass on sequences of these lengths, and return its input tensors. It calls `config_code` itself."""

    def run(self, model: Any) -> dict[str, Any]:
        """Run on the last batch, and return results as `output:NAME` or `loss:NAME`. An exception is the config's."""


def observe(
    step: Step, adapter: Adapter, values: bool, try_laws: Callable[[Recorder], list[Trial]] = lambda first: []
) -> Build:
    """Build the step's snapshot. `try_laws` gets the first pass while its dims still have their sizes."""
    _reset_generators()
    with failure.config_code():
        root = step.make_model()
    model = Model(root, adapter)
    model.seed()
    record_pass = functools.partial(_record_pass, step, model, LayerNames(), [])
    passes = [record_pass(seeded.FRAMES, step.trains, values)]
    reader = layers.LayerReader(model, passes[0])
    trials = try_laws(passes[0])
    if values and step.trains:
        passes.append(record_pass(seeded.FRAMES, False, values))
    # The sequences are fewer and longer, so that only the batch axis can have both of the batch sizes.
    longer = 2 * max(seeded.FRAMES) + 7, max(seeded.FRAMES) + 6
    found = reader.layers(record_pass(longer, step.trains, False), (seeded.BATCH, len(longer)))
    if values:
        found = layers.with_values(found, passes, model)
    return Build(Snapshot(tuple(found)), layers.signatures(found), tuple(trials))


def _record_pass(
    step: Step, model: Model, names: LayerNames, so_far: _Passes, frames: Sequence[int], train_flag: bool, values: bool
) -> Recorder:
    def layer_of(frame: FrameType) -> str | None:
        path = model.paths.get(id(arguments_of(frame)[0][0]))
        return ROOT if path == "" else path

    so_far.append((frames, train_flag))
    recorder = Recorder(model, names, step.name, values=values)
    for key, tensor in step.make_batch(frames, train_flag).items():
        recorder.add(f"data:{key}", TensorRecord("extern_data"), tensor)
    try:
        with failure.config_code(layer_of):
            results = _run(step, model, train_flag, recorder.watch)
    except failure.ConfigFailure as failed:
        if _runs_unobserved(step, model.adapter, so_far):
            reason = f"the model fails only while shapeguard seeds and observes it: {failure.summary(failed.error)}"
            raise failure.ProbeError(reason) from failed.error
        raise
    if recorder.flow.own_error:
        raise recorder.flow.own_error
    for name, tensor in sorted(results.items()):
        recorder.add(name, TensorRecord(name.partition(":")[0]), tensor)
    for record in recorder.records.values():
        for captured in record.steps:
            model.adapter.read_lengths(captured)
    return recorder


def _runs_unobserved(step: Step, adapter: Adapter, passes: _Passes) -> bool:
    """Return whether a new model gets through the same passes when nothing is seeded or recorded."""
    _reset_generators()
    try:
        with failure.config_code():
            model = Model(step.make_model(), adapter)
            for frames, train_flag in passes:
                step.make_batch(frames, train_flag)
                _run(step, model, train_flag, lambda function: function())
    except failure.ConfigFailure:
        return False
    return True


def _run(step: Step, model: Model, train_flag: bool, call: Callable[[Callable[[], Any]], Any]) -> Any:
    model.set_training(train_flag)
    _reset_generators()
    with torch.set_grad_enabled(train_flag):
        return call(functools.partial(step.run, model.root))


def _reset_generators() -> None:
    seeded.reset_generators(0)
    torch.manual_seed(0)
