"""Calls a config's `get_model` and its step directly. This serves where the engine cannot, and for format 1."""

from __future__ import annotations

from typing import Any

import returnn.frontend as rf
import torch
from returnn.tensor import Tensor, TensorDict, batch_dim

from ... import failure, standins
from ...frameworks.modules.model import modules_of
from ...frameworks.modules.passes import Tensors, Watch, unobserved
from ...frameworks.torch.update import Optimizer
from ...numerics import fingerprint
from ...numerics.batches import Batch
from ...protocol.messages import Job
from ...protocol.snapshot import Measurement
from ..returnn import eras
from ..returnn.config import LoadedConfig
from . import inputs
from .adapter import FrontendAdapter
from .base_step import BaseStep

# The settings with which the engine computes something else than a direct call does.
_ENGINE_SETTINGS = "torch_amp", "default_float_dtype", "packed_tensors", "load_model_post_hooks", "epoch_start"


class DirectStep(BaseStep):
    """A `Step` for the PyTorch observer."""

    def __init__(self, loaded: LoadedConfig, name: str, job: Job) -> None:
        super().__init__(loaded, name, job)
        self._format, self._has_lazy_modules = job.format, False
        self._extern = inputs.templates(self._config, "extern_data")
        loaded.check_sizes(self._extern)
        inputs.check(self._extern)
        self._set_inputs(inputs.specs(self._extern, self.trains), inputs.label_keys(self._extern))

    def make_model(self) -> Any:
        model = self._get_model(device="cpu")
        if self._checkpoint:
            self._checkpoint.load_into(self._torch_model())
            self._note_loaded(self._torch_model())
        return model

    def _torch_model(self) -> Any:
        """Return the model as a PyTorch module, which has the keys of its checkpoint."""
        from returnn.torch.frontend.bridge import rf_module_to_pt_module

        return rf_module_to_pt_module(self._model) if isinstance(self._model, rf.Module) else self._model

    def _get_model(self, **options: Any) -> Any:
        with failure.config_code():
            self._model = self._call_get_model(**options)
            if not isinstance(self._model, (torch.nn.Module, rf.Module)):
                raise failure.ProbeError(f"get_model returned {type(self._model).__name__} instead of a module")
        # A lazy module makes its variables in its first call.
        for train_flag in (False, True)[: 1 + self.trains]:
            if any(map(torch.nn.parameter.is_lazy, self._torch_variables())):
                self._has_lazy_modules = True
                DirectStep.run(self, self.main, train_flag, False, unobserved)
        return self._model

    def checkpoint(self) -> Tensors | None:
        return None

    def make_optimizer(self) -> Optimizer | None:
        return None

    def run(self, batch: Batch, train_flag: bool, backward: bool, watch: Watch) -> list[Measurement]:
        arrays = inputs.make(self._extern, batch)
        with failure.config_code():
            extern = self._extern_data(arrays, batch)
            start = rf.init_train_step_run_ctx if self.trains else rf.init_forward_step_run_ctx
            outputs = inputs.templates(self._config, "model_outputs")
            options = {"step": self._step, "epoch": self._epoch, "expected_outputs": outputs if outputs.data else None}
            start(**eras.accepted(start, train_flag=train_flag, **options))
            for module in self._torch_roots()[: 1 if self._format == 1 else None]:
                module.train(train_flag)
        self._call_step(watch, batch, train_flag, model=self._model, extern_data=extern)
        losses, total = self._losses()
        if not backward or total is None:
            return losses + self._without_gradients(backward)
        try:
            with failure.config_code():
                total.backward()
        except failure.ConfigFailure as failed:
            losses.append(self._failure("gradient", failed.error))
        return losses

    def format_1_faults(self) -> list[str]:
        """Say what a golden of format 1 got wrong for this config."""
        faults = [f"ignored {key}" for key in _ENGINE_SETTINGS if self._config.opt_typed_value(key)]
        if self._has_lazy_modules:
            faults.append("could not run lazy modules")
        if "flex_attention" in standins.used:
            faults.append("could not run flex_attention")
        return [*faults, "put only the first PyTorch module into eval"] if len(self._torch_roots()) > 1 else faults

    def _call_step(self, watch: Watch, batch: Batch, train_flag: bool, **arguments: Any) -> None:
        def step() -> Tensors:
            context = rf.get_run_ctx()
            with self._noting_reads(context, "step", "step"), self._noting_reads(context, "epoch", "epoch"):
                self._call(self.name, **arguments)
            context = rf.get_run_ctx()
            outputs = {f"output:{name}": item for name, item in context.outputs.data.items()}
            return {**outputs, **{f"loss:{name}": item.loss for name, item in context.losses.items()}}

        given = arguments["extern_data"].data
        tensors = {
            key: given[key] for key in sorted(self._extern.data) if key in given and given[key].dtype != "string"
        }
        # The autograd graph of the long batch would take much memory, and is not needed.
        with torch.set_grad_enabled(train_flag and batch.name != "long"):
            watch(tensors, step)

    def _losses(self) -> tuple[list[Measurement], Any]:
        """Return the losses of the last step, and their total if gradients can be taken of it."""
        context = rf.get_run_ctx()
        if not context.losses or self._format == 1:
            return [], None
        found = []
        try:
            with failure.config_code():
                for name, loss in context.losses.items():
                    numbers = {"sum": _number(loss.get_summed_loss()), "count": _number(loss.get_inv_norm_factor())}
                    numbers.update(
                        {key: _number(getattr(loss, key)) for key in ("scale", "as_error", "use_normalized_loss")}
                    )
                    found.append(Measurement(f"loss:{name}", "loss", numbers=fingerprint.single_numbers(numbers)))
                total = context.total_loss()
        except failure.ConfigFailure as failed:
            return [*found, self._failure("loss", failed.error)], None
        found.append(Measurement(self.name, "loss", numbers=fingerprint.single_numbers({"total": _number(total)})))
        return found, total.raw_tensor if isinstance(total, Tensor) and total.raw_tensor.requires_grad else None

    def _without_gradients(self, backward: bool) -> list[Measurement]:
        return [self._without_loss()] if backward and not rf.get_run_ctx().losses else []

    def _extern_data(self, arrays: dict[str, inputs.Input], batch: Batch) -> Any:
        for template in (*self._extern.data.values(), *inputs.templates(self._config, "model_outputs").data.values()):
            for dim in template.dims:
                eras.reset_sizes(dim)
        extern = TensorDict()
        for key, given in arrays.items():
            data = extern.data[key] = self._extern.data[key].copy_template()
            inputs.set_sizes(data, given, batch)
            data.raw_tensor = inputs.as_raw(data, given.array)
        if "seq_tag" not in extern.data:
            dims = (dim for data in extern.data.values() for dim in data.dims if dim.is_batch_dim())
            tags = extern.data["seq_tag"] = Tensor("seq_tag", dims=[next(dims, batch_dim)], dtype="string")
            # Until mid 2023 the public setter rejects strings.
            tags._raw_tensor = inputs.sequence_tags(batch)
        return extern

    def _torch_roots(self) -> list[Any]:
        """Return the PyTorch modules that lie in no other."""
        modules = [item for _, item in modules_of(self._model, FrontendAdapter()) if isinstance(item, torch.nn.Module)]
        inner = {id(child) for module in modules for child in module.children()}
        return [module for module in modules if id(module) not in inner or module is modules[0]]

    def _torch_variables(self) -> list[Any]:
        return [raw for module in self._torch_roots() for raw in (*module.parameters(), *module.buffers())]


def _number(value: Any) -> float:
    return float(value.raw_tensor.detach().sum() if isinstance(value, Tensor) else value)
