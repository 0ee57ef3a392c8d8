"""Runs a config's step in the revision's own PyTorch engine.

The engine is given one batch at a time in place of a dataset, and is stopped before it updates or saves anything.
"""

from __future__ import annotations

import importlib
import sys
import tempfile
import types
from typing import Any, Callable, Iterator

import numpy
import returnn.frontend as rf
import torch
from returnn.datasets.basic import Dataset

from ... import failure
from ...frameworks.modules.passes import Tensors, Watch
from ...frameworks.torch.update import Optimizer
from ...numerics.batches import Batch
from ...protocol.messages import Job
from ...protocol.snapshot import ENGINE, Measurement, NotRun
from ..returnn import eras, updates
from ..returnn.config import LoadedConfig
from . import driving, inputs
from .step import DirectStep


class EngineStep(DirectStep):
    """A `Step` for the PyTorch observer. A step that the engine cannot start is called directly, and that is said."""

    def __init__(self, loaded: LoadedConfig, name: str, job: Job) -> None:
        super().__init__(loaded, name, job)
        self._engine: Any = None
        self._refusal: NotRun | None = None
        """Why the step is called directly."""
        self._has_run = False
        self._on_step: Callable[..., None] = driving.stop

    def make_model(self) -> Any:
        self._model = None
        if not self._refusal:
            error = driving.in_engine(self._start_engine)
            if error:
                self._refuse(NotRun("fails", failure.summary(error)))
        if self._model is None or (self._refusal and self._checkpoint):
            return super().make_model()
        if self._checkpoint:
            self._note_loaded(self._engine._pt_model if hasattr(self._engine, "_pt_model") else self._model)
        return self._model

    def checkpoint(self) -> Tensors | None:
        if self._refusal:
            return None
        self._engine.model_filename = tempfile.gettempdir() + "/model"
        saved = driving.saved_by(self._engine._save_model)
        if isinstance(saved, BaseException):
            self._omit(f"saving a checkpoint (RETURNN's engine cannot save the model: {failure.summary(saved)})")
            return None
        return saved or None

    def run(self, batch: Batch, train_flag: bool, backward: bool, watch: Watch) -> list[Measurement]:
        if self._refusal:
            refusal = Measurement(self.name, "values", ENGINE, not_run=self._refusal)
            return [*super().run(batch, train_flag, backward, watch), refusal]
        arrays, found = inputs.make(self._extern, batch), []
        was_called = False

        def on_step(**arguments: Any) -> None:
            nonlocal was_called
            was_called = self._has_run = True
            # The engine knows only one dynamic axis for each input.
            for key in arrays.keys() & arguments["extern_data"].data.keys():
                inputs.set_sizes(arguments["extern_data"][key], arrays[key], batch)
            self._call_step(watch, batch, train_flag, **arguments)
            if self.trains and not (backward and rf.get_run_ctx().losses and self._losses()[1] is not None):
                raise driving.Stop

        self._on_step = on_step
        error = driving.in_engine(lambda: self._run_epoch(self._loader(arrays, batch), train_flag))
        if error and not was_called:
            if self._has_run:
                raise failure.ConfigFailure(error, None)
            self._refuse(NotRun("fails", failure.summary(error)))
            return self.run(batch, train_flag, backward, watch)
        if error:
            found.append(self._failure("gradient", error) if self.trains else self._failure("values", error, ENGINE))
        if error and not self.trains and batch.frames == self.main.frames:
            self._omit(f"what follows the step (RETURNN's engine rejects the outputs: {failure.summary(error)})")
        return [*self._losses()[0], *self._without_gradients(backward), *found]

    def make_optimizer(self) -> Optimizer | None:
        if not self._config.typed_value("optimizer"):
            self._omit("the optimizer (the config has none)")
            return None
        if self._refusal:
            raise failure.ConfigFailure(failure.ProbeError("RETURNN's engine cannot run the step"), None)
        if self._config.typed_value("dynamic_learning_rate"):
            self._note_read("step", "dynamic_learning_rate")
        engine, updater = self._engine, self._engine._updater
        vars(updater).pop("step", None)

        def start_epoch_at(step: int) -> float:
            engine.global_train_step = step
            engine.init_train_epoch()
            return max(float(group["lr"]) for group in updater.get_optimizer().param_groups)

        with failure.config_code():
            updater.create_optimizer()
            batches = self._config.opt_typed_value("accum_grad_multiple_step") or 1
            if callable(batches):
                batches = batches(epoch=self._epoch, epoch_continuous=self._epoch, global_train_step=self._step)
            settings = updates.settings(self._config, batches, start_epoch_at)
            start_epoch_at(self._step)
        optimizer, update = updater.get_optimizer(), getattr(updater, "step", None)
        options = eras.accepted(update, grad_scaler=None) if update else {}
        return Optimizer(optimizer, lambda: (update or optimizer.step)(**options), settings)

    def _refuse(self, reason: NotRun) -> None:
        self._refusal = reason
        self._omit(f"RETURNN's engine (it cannot run the step, which was called directly: {reason.detail})")

    def _start_engine(self) -> None:
        module = import_engine()
        if not self.trains and not hasattr(module.Engine, "forward_with_callback"):
            self._refuse(NotRun("unable", "it has no task forward yet"))
            return
        functions = {"get_model": self._get_model, self.name: lambda **arguments: self._on_step(**arguments)}
        config = driving.engine_config(self._config, self._checkpoint, **functions)
        with driving.starting(module, self._checkpoint):
            self._engine = engine = module.Engine(config=config)
            (engine.init_train_from_config if self.trains else engine.init_network_from_config)(config=config)
        engine.epoch = self._epoch

    def _loader(self, arrays: dict[str, inputs.Input], batch: Batch) -> Iterator[dict[str, Any]]:
        """Yield the batch as the engine's data loader would, and stop the engine when it wants another."""
        from returnn.torch.data import pipeline

        templates = self._extern.data
        if not all(data.dims and data.dims[0].is_batch_dim() for data in templates.values()):
            raise failure.ProbeError("it needs the batch dim first in all extern data")
        numeric = {key: item for key, item in arrays.items() if templates[key].dtype != "string"}
        raws = {key: inputs.as_raw(templates[key], item.array).numpy() for key, item in numeric.items()}
        sequences = [
            {
                key: raws[key][index, : item.lengths[1][index]] if 1 in item.lengths else raws[key][index, ...]
                for key, item in numeric.items()
            }
            for index in range(len(batch.frames))
        ]
        collate = pipeline.collate_batch
        if hasattr(pipeline, "create_data_loader_from_batches"):
            collate = pipeline.create_data_loader_from_batches([sequences], {"num_workers": 0}).collate_fn
        raw = collate(sequences)
        for key, item in numeric.items():
            # Our padding is added to the engine's, so that a layer which reads it shows.
            if 1 in item.lengths and raw[key].shape == item.array.shape and f"{key}:packed" not in raw:
                for index, length in enumerate(item.lengths[1]):
                    raw[key][index, length:] += torch.from_numpy(raws[key][index, length:])
        extras = {"num_seqs": len(sequences), "complete_frac": 1.0, "epoch": self._epoch}
        texts = {key: item.array for key, item in arrays.items() if key not in numeric}
        yield {
            "seq_tag": inputs.sequence_tags(batch),
            "seq_idx": torch.arange(len(sequences)),
            **texts,
            **raw,
            **{key: numpy.array(value) for key, value in extras.items()},
        }
        raise driving.Stop

    def _run_epoch(self, loader: Iterator[dict[str, Any]], train_flag: bool) -> None:
        engine, dataset = self._engine, Dataset(name="dev")
        engine.global_train_step = self._step
        if not self.trains:
            from returnn.forward_iface import ForwardCallbackIface

            engine._create_data_loader = lambda *args, **options: loader
            engine.forward_with_callback(dataset=dataset, callback=ForwardCallbackIface())
        elif train_flag:
            engine._train_dataloader = loader
            engine.train_epoch()
        else:
            engine.eval_datasets, engine._eval_dataloaders = {"dev": dataset}, {"dev": loader}
            engine.eval_model()


def import_engine() -> Any:
    """Import the engine's module. Until c0ac991b0 it imports a data loader that torchdata has since dropped."""
    stand_ins: Any = {name: types.SimpleNamespace(DataLoader2=None) for name in ("torchdata", "torchdata.dataloader2")}
    added = [name for name in stand_ins if sys.modules.setdefault(name, stand_ins[name]) is stand_ins[name]]
    try:
        return importlib.import_module("returnn.torch.engine")
    finally:
        for name in added:
            del sys.modules[name]
