"""What the steps of RETURNN and of MiniReturnn share: the epoch, the batch, the checkpoint and the config's calls."""

from __future__ import annotations

import functools
import inspect
import itertools
from typing import Any, ContextManager, Iterator, Mapping, Sequence

from ... import failure, standins
from ...frameworks.torch.checkpoints import Checkpoint
from ...numerics import checkpoints, given
from ...numerics.batches import DEFAULT_STEP
from ...numerics.given import InputSpec
from ...protocol.messages import Job
from ...protocol.snapshot import Measurement, NotRun
from ..returnn import eras, omissions
from ..returnn.config import LoadedConfig

_STEP_ARGUMENT = "global_train_step"


class BaseStep:
    is_self_contained = False

    def __init__(self, loaded: LoadedConfig, name: str, job: Job) -> None:
        self.name, self.trains, self.main = name, name == "train_step", loaded.main_batch()
        self.labels: Sequence[str] = ()
        self._omitted: dict[str, None] = {}
        self._readers: dict[str, dict[str, None]] = {"step": {}, "epoch": {}}
        """The places that read the step or the epoch."""
        self._config, self._job = loaded.config, job
        self._checkpoint = checkpoint = Checkpoint(job.checkpoint) if job.checkpoint else None
        self._epoch = job.epoch or (checkpoint and checkpoint.epoch) or loaded.config.int("num_epochs", 0) or 1
        self._step = DEFAULT_STEP if job.step is None else job.step
        if checkpoint and checkpoint.step is not None and job.step is None:
            # Training goes on with the next step, and the other tasks stay at the last.
            self._step = max(checkpoint.step - (not self.trains), 0)
        self._model: Any = None

    def not_exercised(self) -> Iterator[str]:
        if self._readers["step"]:
            yield omissions.other_steps(self._step, self._readers["step"])
        if self._readers["epoch"]:
            yield omissions.other_epochs(self._readers["epoch"])
        yield from self._omitted

    def _set_inputs(self, specs: Mapping[str, InputSpec], labels: Sequence[str]) -> None:
        """Choose the main batch."""
        self.labels, job = labels, self._job
        # A model of raw audio shortens it, and with a label for each frame its CTC loss would be 0.
        if job.format > 1 and job.task != "laws" and any(s.is_audio and s.dynamic_axes for s in specs.values()):
            self.main = self.main.with_short_labels(labels)
        if job.inputs:
            self.main = given.batch(given.read(job.inputs), specs, self.main)
            self._omit(*given.seeded_inputs(self.main, list(specs)))

    def _omit(self, *phrases: str) -> None:
        self._omitted.update(dict.fromkeys(phrases))

    def _note_loaded(self, module: Any) -> None:
        assert self._checkpoint
        self._omit(checkpoints.NO_INITIAL_VALUES, *self._checkpoint.spare_keys(module))

    def _call_get_model(self, **options: Any) -> Any:
        for function, name in itertools.product(("get_model", "epoch_start"), self._readers):
            if omissions.reads_argument(self._config.typed_value(function), name):
                self._note_read(name, function)
        return self._call("get_model", **{**options, "epoch": self._epoch, "step": self._step})

    def _call(self, name: str, **arguments: Any) -> Any:
        """Call a function of the config. Unlike the engine, do not insist that it takes further keywords."""
        function = self._config.typed_value(name)
        parameters = inspect.signature(function).parameters
        if _STEP_ARGUMENT in parameters and parameters[_STEP_ARGUMENT].default is inspect.Parameter.empty:
            # The fork that some published configs were trained on passes this.
            standins.used.add(_STEP_ARGUMENT)
            standins.newer_than_format_1.add(_STEP_ARGUMENT)
            self._note_read("step", name)
            arguments[_STEP_ARGUMENT] = self._step
        if not any(item.kind == item.VAR_KEYWORD for item in parameters.values()):
            self._omit(f"the engine's own call of {name} (it needs **kwargs there)")
            arguments = eras.accepted(function, **arguments)
        return function(**arguments)

    def _note_read(self, name: str, place: str) -> None:
        self._readers[name][place] = None

    def _noting_reads(self, context: Any, attribute: str, name: str) -> ContextManager[None]:
        return omissions.noting_reads(type(context), attribute, functools.partial(self._note_read, name))

    def _failure(self, kind: Any, error: BaseException, subject: str = "") -> Measurement:
        return Measurement(self.name, kind, subject, not_run=NotRun("fails", failure.summary(error)))

    def _without_loss(self) -> Measurement:
        self._omit(omissions.NO_LOSS)
        return Measurement(self.name, "gradient", not_run=omissions.NOTHING_TO_TRAIN_ON)
