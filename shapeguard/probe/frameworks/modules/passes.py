"""Runs a model's step once, and records it."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Callable, Dict, Protocol, Sequence

from ... import failure
from ...numerics.batches import Batch
from ...numerics.draws import USUAL
from ...numerics.passes import Pass
from ...protocol.snapshot import MAIN_BATCH, Layer, Measurement
from .calls import LayerNames, Listener, Recorder, arguments_of
from .model import ROOT, Model

Tensors = Dict[str, Any]
Watch = Callable[[Tensors, Callable[[], Tensors]], None]
"""Takes the inputs by their keys, and calls a function that returns results as `output:`, `loss:` or `kept:NAME`."""


class Step(Protocol):
    """A model and the step that runs it, as a loader provides them. All methods call `config_code` themselves."""

    name: str
    trains: bool
    main: Batch
    labels: Sequence[str]
    """The inputs that hold integers along a time dim of their own."""
    is_self_contained: bool
    """Whether the user's file gives the one batch, and may load weights, as a model file does."""

    def make_model(self) -> Any:
        """Make a new model, which all further calls use, and return it."""

    def checkpoint(self) -> Tensors | None:
        """Return what a checkpoint holds. None stands for the variables that the adapter lists as saved."""

    def run(self, batch: Batch, train_flag: bool, backward: bool, watch: Watch) -> list[Measurement]:
        """Run the step through `watch`. Return the losses, and what failed after the step.

        After a `backward` pass, the variables have their gradients, and have not been updated.
        """

    def make_optimizer(self) -> Any:
        """Return the optimizer as the adapter takes it, if the user's file defines one."""


@dataclass
class Observed:
    recorder: Recorder
    measurements: list[Measurement] = field(default_factory=list)
    failed: failure.ConfigFailure | None = None
    autocast: bool = False


class Passes:
    def __init__(self, step: Step, model: Model, float64: bool = False) -> None:
        self._precision = model.adapter.in_float64() if float64 else nullcontext()
        self.step, self.model, self._names = step, model, LayerNames()
        self.growing: set[str] = set()
        """The calls whose lists of results are folded."""
        self.called: set[str] = set()
        """The paths of the modules that any pass has called."""

    def record(
        self,
        item: Pass,
        *,
        values: bool,
        follows: bool = False,
        layers: Sequence[Layer] = (),
        listener: Listener | None = None,
    ) -> Observed:
        """Run a pass. Long axes of known `layers` are thinned. Autocast applies only on the main batch."""
        recorder = Recorder(
            self.model,
            self._names,
            self.step.name,
            item,
            values=values,
            follows=follows,
            layers=layers,
            listener=listener,
        )
        observed, adapter = Observed(recorder), self.model.adapter

        def watch(inputs: Tensors, function: Callable[[], Tensors]) -> None:
            observed.autocast = adapter.has_autocast()
            is_further = not item.name.startswith(MAIN_BATCH)
            precision = adapter.without_autocast() if is_further and observed.autocast else nullcontext()
            recorder.add_inputs(inputs)
            with precision, failure.config_code(self._layer_of):
                results = recorder.watch(function)
            recorder.add_results(results)

        adapter.reset_generators()
        try:
            with self._precision if values else nullcontext(), recorder.flow:
                observed.measurements = self._run(item, watch)
        except failure.ConfigFailure as failed:
            observed.failed = failed
        if recorder.flow.own_error and not observed.failed:
            raise recorder.flow.own_error
        recorder.read_lengths()
        recorder.fold_lists(self.growing)
        self.called.update(record.path for record in recorder.records.values() if record.path is not None)
        return observed

    def runs_unobserved(self, item: Pass) -> bool:
        """Return whether the pass runs when nothing is recorded. Its draws are real, unless it is one of rare draws."""
        self.model.adapter.reset_generators()
        flow, is_rare = self.model.adapter.flow(item.draws), item.draws is not USUAL
        try:
            with flow if is_rare else nullcontext(), flow.draws.in_python() if is_rare else nullcontext():
                measurements = self._run(item, unobserved)
        except failure.ConfigFailure:
            return False
        return not any(each.fails and each.kind == "gradient" for each in measurements)

    def _run(self, item: Pass, watch: Watch) -> list[Measurement]:
        return self.step.run(item.batch, self.step.trains and not item.in_eval, item.backward, watch)

    def _layer_of(self, frame: FrameType) -> str | None:
        path = self.model.paths.get(id(arguments_of(frame)[0][0]))
        return ROOT if path == "" else path


def unobserved(inputs: Tensors, function: Callable[[], Tensors]) -> None:
    with failure.config_code():
        function()
