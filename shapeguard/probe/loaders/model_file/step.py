"""The training step of a model file: the model's call on its inputs, the loss and the backward pass."""

from __future__ import annotations

import copy
from typing import Any, Sequence

import numpy

from ... import failure
from ...frameworks.modules.model import modules_of
from ...frameworks.modules.passes import Tensors, Watch
from ...frameworks.modules.training import gradient_of
from ...numerics import fingerprint, given
from ...numerics.batches import Batch, FixedBatch
from ...protocol.messages import Job
from ...protocol.snapshot import FIELD, MAIN_BATCH, Measurement, NotRun, Seed
from . import outputs
from .drivers import Driver
from .file import ModelFile, described


class FileStep:
    """A `Step` for the observer of modules."""

    name = "(step)"
    labels: Sequence[str] = ()
    is_self_contained = True

    def __init__(self, file: ModelFile, driver: Driver, job: Job) -> None:
        self.trains, self.is_training = job.mode == "train", False
        self.main: Batch = FixedBatch(MAIN_BATCH, ())
        self.omitted = dict.fromkeys(["other inputs (a model file has one batch)"])
        """Phrases for `Build.not_exercised`."""
        self.projection: dict[str, Seed] | None = None
        """The seeds of the projection, once a backward pass has started from one."""
        self._file, self._driver, self._job = file, driver, job
        self._inputs = file.inputs(driver)
        if job.inputs:
            # The second argument of `deepcopy` says what to put in place of the objects with these ids.
            self._inputs = copy.deepcopy(self._inputs, self._replacements(given.read(job.inputs)))
        self._load_checkpoint()

    def make_model(self) -> Any:
        adapter, self._driver = self._driver.adapter, self._file.make_model()
        self._driver.adapter = adapter
        self._load_checkpoint()
        return self._driver.model

    def checkpoint(self) -> Tensors | None:
        return self._driver.checkpoint()

    def run(self, batch: Batch, train_flag: bool, backward: bool, watch: Watch) -> list[Measurement]:
        adapter, self.is_training = self._driver.adapter, train_flag
        modules = modules_of(self._driver.model, adapter)
        own_modules = {id(module) for _, module in modules}
        has_parameters = any(item.is_trainable for _, module in modules for item in adapter.variables(module))
        results: Tensors = {}

        def step() -> Tensors:
            output = self._driver.call(positional, named)
            tensors, others = outputs.contents_of(output, adapter, own_modules)
            if not tensors:
                raise failure.ProbeError(f"the model returns no tensor: its result is {described(output)}")
            tensors = {name: adapter.dense(tensor) for name, tensor in tensors.items()}
            tensors = outputs.without_by_products(tensors, adapter) if train_flag else tensors
            results.update({f"output:{name or 'output'}": tensor for name, tensor in tensors.items()})
            results.update(self._losses(output) if train_flag else {})
            others = {name: item for name, item in others.items() if not (train_flag and FIELD in name)}
            return {**{f"output:{name}": item for name, item in others.items()}, **results}

        with adapter.differentiable(train_flag):
            # The model may write into its arguments, as into a cache. Without parameters, only they have gradients.
            inputs = self._named_inputs(*self._inputs)
            copies = {id(raw): adapter.input_copy(raw, train_flag, not has_parameters) for raw in inputs.values()}
            with failure.config_code():
                positional, named = copy.deepcopy(self._inputs, {key: item.tensor for key, item in copies.items()})
                self._driver.set_train_flag(train_flag)
            watch(self._named_inputs(positional, named), step)
        losses = {name: adapter.array_of(tensor) for name, tensor in results.items() if name.startswith("loss:")}
        found = [
            Measurement(name, "loss", numbers=fingerprint.single_numbers({"sum": array.sum(dtype=numpy.float64)}))
            for name, array in losses.items()
        ]
        if not backward:
            return found
        failures = self._backward(results)
        gradients = ((f"data:{name}", copies[id(raw)].gradient) for name, raw in inputs.items() if not failures)
        return [*found, *failures, *(gradient_of(name, name, read()) for name, read in gradients if read)]

    def make_optimizer(self) -> Any:
        own = self._file.call("get_optimizer", self._driver.model) if self._file.defines("get_optimizer") else None
        made, exists = self._driver.optimizer(own)
        if not exists:
            self.omitted["the optimizer (the model file has no get_optimizer)"] = None
        return made

    def _losses(self, output: Any) -> Tensors:
        found = {}
        if self._file.defines("get_loss"):
            loss = self._file.function("get_loss")(output)
            found = outputs.contents_of(loss, self._driver.adapter).tensors
            if not found:
                raise failure.ProbeError(f"get_loss returns no tensor, but {described(loss)}")
        losses = {f"loss:{name or 'loss'}": tensor for name, tensor in found.items()}
        if added := self._driver.added_losses():
            losses["loss:(added)"] = sum(added[1:], added[0])
        return losses

    def _backward(self, results: Tensors) -> list[Measurement]:
        """Differentiate the losses, and without `get_loss` a projection of the outputs."""
        adapter = self._driver.adapter
        arrays = {name: adapter.array_of(tensor) for name, tensor in sorted(results.items())}
        arrays = {name: array for name, array in arrays.items() if array is not None and array.dtype.kind in "fc"}
        gradients = {name: numpy.ones_like(array) for name, array in arrays.items() if name.startswith("loss:")}
        if not self._file.defines("get_loss"):
            projected = {name: array for name, array in arrays.items() if name not in gradients}
            self.projection = seeds = outputs.projection_seeds(projected, dict(self._job.seeds))
            gradients.update({name: outputs.projection(array, seeds[name]) for name, array in projected.items()})
        try:
            with failure.config_code():
                has_gradients = adapter.differentiate([results[name] for name in gradients], list(gradients.values()))
        except failure.ConfigFailure as failed:
            return [Measurement(self.name, "gradient", not_run=NotRun("fails", failure.summary(failed.error)))]
        if not has_gradients:
            self.omitted["the backward pass (no output or loss has a gradient)"] = None
        return []

    def _load_checkpoint(self) -> None:
        if self._job.checkpoint:
            self.omitted.update(dict.fromkeys(self._driver.load_checkpoint(self._job.checkpoint)))

    def _named_inputs(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Tensors:
        """Return the tensors among the arguments. A positional one is named by its index."""
        return outputs.contents_of({**dict(enumerate(positional)), **named}, self._driver.adapter).tensors

    def _replacements(self, arrays: dict[str, Any]) -> dict[int, Any]:
        """Return the user's arrays as tensors, each by the id of the tensor of `get_inputs` whose place it takes."""
        own, adapter = self._named_inputs(*self._inputs), self._driver.adapter
        # `numpy.savez` names its positional arguments so.
        arrays = {key[len("arr_") :] if key.startswith("arr_") else key: array for key, array in arrays.items()}
        for key in sorted(arrays.keys() - own.keys()):
            raise failure.Misfit(f"the inputs have {key!r}, and get_inputs has only {', '.join(map(repr, own))}")
        for key in sorted(own.keys() - arrays.keys()):
            raise failure.Misfit(f"the inputs lack {key!r}")
        for key, array in arrays.items():
            wanted = adapter.array_of(own[key])
            if array.ndim != wanted.ndim or not numpy.can_cast(array.dtype, wanted.dtype, "same_kind"):
                found, usual = (f"{item.dtype} {list(item.shape)}" for item in (array, wanted))
                raise failure.Misfit(f"the inputs' {key!r} is {found}, and get_inputs has {usual}")
        return {id(own[key]): adapter.tensor_like(own[key], array) for key, array in arrays.items()}
