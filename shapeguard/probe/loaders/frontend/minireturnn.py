"""Runs a config's step in the engine of the fork MiniReturnn, whose steps take `model`, `data` and `run_ctx`.

`data` is a dict of plain tensors, with their lengths under `KEY:size1`.
"""

from __future__ import annotations

import importlib
import io
import tempfile
import types
import zlib
from typing import Any, Callable, Iterator
from unittest import mock

import torch

from ... import failure
from ...frameworks.modules.passes import Tensors, Watch
from ...frameworks.torch.flow import tensors_among
from ...frameworks.torch.update import Optimizer
from ...numerics import fingerprint, given
from ...numerics.batches import Batch
from ...protocol.messages import Job
from ...protocol.snapshot import Measurement
from ..returnn import updates
from ..returnn.config import LoadedConfig
from . import datasets, driving
from .base_step import BaseStep

_UPDATE_SETTINGS = ("gradient_clip_norm_invalid_gradient_threshold",)


class MiniReturnnStep(BaseStep):
    """A `Step` for the PyTorch observer."""

    def __init__(self, loaded: LoadedConfig, name: str, job: Job) -> None:
        super().__init__(loaded, name, job)
        self._specs = specs = datasets.input_specs(
            self._config, self.trains, given.read(job.inputs) if job.inputs else {}
        )
        integers = [key for key, spec in specs.items() if "int" in spec.dtype and spec.dynamic_axes]
        has_floats = any("float" in spec.dtype for spec in specs.values())
        self._set_inputs(specs, integers if has_floats else ())
        if unsized := [key for key in integers if not specs[key].classes and not self.main.holds(key)]:
            self._omit(f"labels above 3 in {', '.join(unsized)} (their number is unknown; extern_data can give it)")
        if not self.trains:
            self._omit(
                "forward_finish_hook, and what forward_step keeps elsewhere than in tensors and files of run_ctx"
            )
        self._engine: Any = None
        self._on_step: Callable[..., None] = driving.stop

    def make_model(self) -> Any:
        module, checkpoint = importlib.import_module("returnn.torch.engine"), self._checkpoint
        functions = {"get_model": self._get_model, self.name: lambda **arguments: self._on_step(**arguments)}
        config, dataset = driving.engine_config(self._config, checkpoint, **functions), types.SimpleNamespace()

        def start() -> None:
            self._engine = engine = module.Engine(config=config)
            engine._create_data_loader, engine._start_epoch = (lambda *args, **options: ()), self._epoch
            if not checkpoint:
                engine.get_epoch_model = lambda config: (None, None)
            engine.init_train(dataset, dataset) if self.trains else engine.init_forward(dataset)

        with driving.starting(module, checkpoint):
            error = driving.in_engine(start)
        if error:
            if checkpoint and self._model is not None:
                checkpoint.check(self._model)
            raise failure.ConfigFailure(error, None)
        if checkpoint:
            self._note_loaded(self._model)
        self._engine.epoch = self._engine._start_epoch = self._epoch
        return self._model

    def _get_model(self, **options: Any) -> Any:
        with failure.config_code():
            self._model = self._call_get_model(**options)
        return self._model

    def checkpoint(self) -> Tensors | None:
        self._engine.model_filename = tempfile.gettempdir() + "/model"
        saved = driving.saved_by(self._engine.save_model)
        if isinstance(saved, BaseException):
            raise failure.ConfigFailure(saved, None)
        return saved

    def run(self, batch: Batch, train_flag: bool, backward: bool, watch: Watch) -> list[Measurement]:
        found: list[Measurement] = []
        was_called = False

        def on_step(*, data: dict[str, Any], run_ctx: Any, **arguments: Any) -> None:
            nonlocal was_called
            was_called = True

            def step() -> Tensors:
                kept = None if self.trains else _Kept(run_ctx)
                with self._noting_reads(run_ctx, "global_step", "step"), self._noting_reads(run_ctx, "epoch", "epoch"):
                    self._call(self.name, data=data, run_ctx=run_ctx, **arguments)
                losses = {f"loss:{name}": item.loss for name, item in run_ctx.losses.items()}
                return dict(kept.results()) if kept else losses

            # The autograd graph of the long batch would take much memory, and is not needed.
            with torch.set_grad_enabled(train_flag and batch.name != "long"):
                watch({key: data[key] for key in sorted(self._specs)}, step)
            found.extend(self._losses(run_ctx) if run_ctx.losses else [self._without_loss()] if backward else [])
            if not (backward and run_ctx.losses) or any(item.fails for item in found):
                raise driving.Stop

        def backward_pass(loss: Any, *args: Any, **options: Any) -> None:
            # The step's own code may take gradients too.
            usual_backward(loss, *args, **options)
            if found:
                raise driving.Stop

        self._on_step, usual_backward = on_step, torch.Tensor.backward
        vars(self._engine._updater or self).pop("step", None)
        data = self._data(batch)
        with mock.patch.object(torch.Tensor, "backward", backward_pass):
            error = driving.in_engine(lambda: self._run_epoch(data, train_flag))
        if error and not was_called:
            raise failure.ConfigFailure(error, None)
        return [*found, self._failure("gradient", error)] if error else found

    def make_optimizer(self) -> Optimizer | None:
        options = self._config.typed_value("optimizer")
        if not options:
            self._omit("the optimizer (the config has none)")
            return None
        engine, updater = self._engine, self._engine._updater
        # The updater takes the options apart.
        engine.config.typed_dict["optimizer"] = dict(options) if isinstance(options, dict) else options

        def start_epoch(step: int) -> float:
            engine.init_train_epoch()
            return max(float(group["lr"]) for group in updater.optimizer.param_groups)

        with failure.config_code():
            updater.create_optimizer()
            batches = self._config.int("accum_grad_multiple_step", 1)
            settings = updates.settings(self._config, batches, start_epoch)
            start_epoch(self._step)
        settings.update({key: self._config.float(key, 0) for key in _UPDATE_SETTINGS})

        def update() -> None:
            # The gradients are there already, and this loss adds none.
            loss = torch.zeros((), requires_grad=True)
            updater.step(loss, batches - 1) if hasattr(updater, "step") else updater.optimizer.step()

        return Optimizer(updater.optimizer, update, settings)

    def _run_epoch(self, data: dict[str, Any], train_flag: bool) -> None:
        def loader() -> Iterator[dict[str, Any]]:
            yield data
            raise driving.Stop

        engine = self._engine
        engine._train_step = self._step
        if not self.trains:
            engine._forward_dataloader = loader()
            engine.forward()
        elif train_flag:
            engine._train_dataloader = loader()
            engine.train_epoch()
        else:
            engine._eval_dataloaders = {name: loader() for name in engine.eval_datasets}
            engine.eval_model()

    def _data(self, batch: Batch) -> dict[str, Any]:
        """Return the batch as the engine's data loader would, but with our padding, which shows if a layer reads it."""
        from returnn.torch.data import pipeline

        count, arrays, lengths = len(batch.frames), {}, {}
        for key, spec in self._specs.items():
            lengths[key] = own = dict(zip(spec.dynamic_axes, batch.lengths(key, len(spec.dynamic_axes), spec.is_audio)))
            shape: list[Any] = [
                count,
                *(own[i].max() if i in own else size for i, size in enumerate(spec.shape.sizes) if i),
            ]
            masks = {1: fingerprint.along(own[1], 0, len(shape))} if 1 in own else {}
            arrays[key] = batch.data(f"data:{key}", shape, spec.dtype, spec.classes, masks, 0).astype(spec.dtype)
        sequences = [
            {
                **{
                    key: arrays[key][i, : own[1][i]] if 1 in own else arrays[key][i, ...]
                    for key, own in lengths.items()
                },
                "seq_tag": f"seq-{i}",
                "seq_idx": i,
            }
            for i in range(count)
        ]
        with failure.config_code():
            data: dict[str, Any] = pipeline.collate_batch(sequences)
        for key in (key for key in arrays if 1 in lengths[key] and data[key].shape == arrays[key].shape):
            for index, length in enumerate(lengths[key][1]):
                data[key][index, length:] += torch.from_numpy(arrays[key][index, length:])
        return data

    def _losses(self, run_ctx: Any) -> list[Measurement]:
        def measured(layer: str, **numbers: Any) -> Measurement:
            summed = {key: float(torch.as_tensor(item).detach().sum()) for key, item in numbers.items()}
            return Measurement(layer, "loss", numbers=fingerprint.single_numbers(summed))

        found = [
            measured(f"loss:{name}", sum=item.loss, count=1 if norm is None else norm, scale=item.scale)
            for name, item in run_ctx.losses.items()
            for norm in [item.inv_norm_factor]
        ]
        try:
            with failure.config_code():
                return [*found, measured(self.name, total=run_ctx.total_loss())]
        except failure.ConfigFailure as failed:
            return [*found, self._failure("loss", failed.error)]


class _Kept:
    """Finds the results of a forward step, which marks none: the tensors and the text that it leaves in `run_ctx`."""

    def __init__(self, run_ctx: Any) -> None:
        """Create this before the step. From then on, the context's open files are written in memory."""
        self._attributes = vars(run_ctx)
        self._files = {
            name: io.StringIO() for name, item in vars(run_ctx).items() if isinstance(item, io.TextIOWrapper)
        }
        self._attributes.update(self._files)
        self._before = {id(raw): (raw, raw._version) for raw in tensors_among(list(self._attributes.values()))}

    def results(self) -> Iterator[tuple[str, Any]]:
        for name, item in self._attributes.items():
            tensors = [raw for raw in tensors_among([item]) if self._before.get(id(raw), [0, None])[1] != raw._version]
            if name in self._files:
                yield f"kept:{name}", torch.tensor(zlib.crc32(self._files[name].getvalue().encode(errors="replace")))
            elif tensors:
                yield f"kept:{name}", item if torch.is_tensor(item) else torch.cat([raw.flatten() for raw in tensors])
