"""Finds a model's modules and variables, seeds the variables, and puts them back after a pass."""

from __future__ import annotations

import contextlib
from typing import Any, Collection, Iterator, Mapping

import numpy
import torch

from ...numerics import seeded
from ...numerics.batches import Batch
from ...protocol.snapshot import Seed, Variable
from ..torch.tensors import Adapter, ModuleVariable, array_of, dtype_name, storage_of

ROOT = "(model)"


def modules_of(root: Any, adapter: Adapter) -> list[tuple[str, Any]]:
    """Return each module with its path. A module that is shared has the shortest of its paths."""
    modules, seen = [("", root)], {id(root)}
    for path, module in modules:
        for name, child in {**vars(module).get("_modules", {}), **vars(module)}.items():
            if isinstance(child, adapter.module_classes) and id(child) not in seen:
                seen.add(id(child))
                modules.append((f"{path}.{name}".lstrip("."), child))
    return modules


class Model:
    def __init__(
        self,
        root: Any,
        adapter: Adapter,
        checkpoint: dict[str, Any] | None,
        format: int,
        seeds: Mapping[str, Seed | None],
        is_loaded: bool = False,
    ) -> None:
        """A model that `is_loaded` from the user's checkpoint keeps its values, and none is seeded."""
        self.root, self.adapter, self.format, self.is_loaded = root, adapter, format, is_loaded
        self.modules = modules_of(root, adapter)
        self.paths = {id(module): path for path, module in self.modules}
        self.variables = self._variables()
        """The path of a module, that module, and its variable under the full name. A shared one is listed once."""
        if checkpoint is None:
            checkpoint = {item.name: item.raw for _, _, item in self.variables if item.is_saved}
        self._saved = {_identity(raw) for raw in checkpoint.values() if isinstance(raw, torch.Tensor)}
        names = {_identity(item.raw): item.name for _, _, item in self.variables}
        self._names = {key: names.get(_identity(raw)) for key, raw in checkpoint.items() if torch.is_tensor(raw)}
        """The variable that each key of the checkpoint holds. An alias is a further key of it."""
        self._given = {name: seeds[key] for key, name in self._names.items() if name and key in seeds}
        trainable = {_identity(item.raw) for _, _, item in self.variables if item.raw.requires_grad}
        self.checkpoint = [
            Variable(key, tuple(raw.shape), dtype_name(raw), _identity(raw) in trainable)
            if isinstance(raw, torch.Tensor)
            else Variable(key, (), "object", False)
            for key, raw in sorted(checkpoint.items())
            if not torch.nn.parameter.is_lazy(raw)
        ]
        """As the model was made. A step may freeze or unfreeze variables."""
        self.random_buffers: Collection[str] = ()
        self.order_dependent: dict[str, list[str]] = {}
        self._specs: list[seeded.VariableSpec] = []
        self._seeds: dict[str, Seed] = {}
        self._is_positive = False
        self._buffers: dict[str, Any] = {}
        self._checksums: dict[str, float] = {}
        parameters = (item for _, _, item in self.variables if is_loaded and not item.is_state)
        self._loaded = {item.name: item.raw.detach().clone() for item in parameters}

    def _variables(self) -> list[tuple[str, Any, ModuleVariable]]:
        found = [
            (path, module, variable._replace(name=f"{path}.{variable.name}".lstrip(".")))
            for path, module in self.modules
            for variable in self.adapter.variables(module)
            if not torch.nn.parameter.is_lazy(variable.raw) and (variable.is_saved or self.format > 1)
        ]
        return list({id(item[2].raw): item for item in reversed(found)}.values())[::-1]

    def saved_variables(self) -> Iterator[ModuleVariable]:
        return (item for _, _, item in self.variables if _identity(item.raw) in self._saved)

    def idle_modules(self, called: Collection[str], read: Collection[Any]) -> list[str]:
        """Return the outermost modules in which nothing was called, and no variable is among the storages `read`."""
        used = {"", *called, *(path for path, _, item in self.variables if storage_of(item.raw) in read)}
        used |= {path[:index] for path in used for index, char in enumerate(path) if char == "."}
        return [path for path, _ in self.modules if path not in used and path.rpartition(".")[0] in used]

    def seed(self, positive: bool = False) -> None:
        if not self._specs and not self.is_loaded:
            # These are read from the initial values, which the first call overwrites.
            self._specs = list(filter(None, (self._spec(*item) for item in self.variables)))
            self._seeds = {spec.name: seed for spec, seed in zip(self._specs, seeded.seeds(self._specs, self._given))}
            self.order_dependent = seeded.order_dependent(self._specs) if self.format == 1 else {}
        self._is_positive, by_name = positive, {item.name: item.raw for _, _, item in self.variables}
        for name, raw in self._loaded.items():
            by_name[name].data.copy_(raw)
        for spec in self._specs:
            values = seeded.variable_values(self._seeds[spec.name], spec.shape, positive)
            by_name[spec.name].data.copy_(torch.from_numpy(numpy.asarray(values)))

    @contextlib.contextmanager
    def seeded_for(self, batch: Batch) -> Iterator[None]:
        """Make the variables positive for a while, if the batch wants that."""
        if batch.is_positive:
            self.seed(positive=True)
            self.remember()
        yield
        if batch.is_positive:
            self.seed()
            self.remember()

    def seeds(self) -> dict[str, Seed]:
        """Return the seed of each key in the checkpoint that has one."""
        return {key: self._seeds[name] for key, name in self._names.items() if name in self._seeds}

    def remember(self) -> None:
        """Note the variables' values, for `restore`."""
        self._buffers = {item.name: item.raw.detach().clone() for _, _, item in self.variables if item.is_state}
        self._checksums = {item.name: _checksum(item.raw) for _, _, item in self.variables if not item.is_state}

    def restore(self) -> dict[str, Any]:
        """Put the variables back as they were seeded, and return the differences of those that a pass has changed."""
        moved, written = {}, {}
        # A module may have replaced a buffer by a new tensor.
        current = {item[2].name: item for item in self._variables()}
        self.variables = [current.get(item[2].name, item) for item in self.variables]
        for _, _, (name, raw, *_) in self.variables:
            if name in self._checksums:
                if _checksum(raw) != self._checksums[name]:
                    written[name] = raw, raw.detach().clone()
            # A cache that has grown stays, as the module may know its size.
            elif raw.shape == self._buffers[name].shape and raw.layout == torch.strided:
                before = self._buffers[name].to(raw.dtype)
                if not torch.equal(raw.nan_to_num(), before.nan_to_num()):
                    moved[name] = _difference(raw, before)
                    raw.data = before.clone()
        if written:
            self.seed(self._is_positive)
        return {**moved, **{name: _difference(after, raw) for name, (raw, after) in written.items()}}

    def take_gradients(self) -> dict[str, Any]:
        """Return each parameter's gradient or None, and clear it."""
        gradients = {}
        for _, _, item in self.variables:
            if not item.is_state and item.raw.is_leaf:
                gradients[item.name], item.raw.grad = item.raw.grad, None
        return gradients

    def _spec(self, path: str, module: Any, variable: ModuleVariable) -> seeded.VariableSpec | None:
        """Describe how to seed a variable. Return None for one that keeps its value, such as a filterbank."""
        raw = variable.raw.detach()
        if not raw.is_floating_point() or not raw.numel():
            return None
        shape, sizes = list(raw.shape), seeded.squeezed(raw.shape)
        is_constant_vector = len(sizes) < 2 and bool(raw.min() == raw.max())
        is_statistic = is_constant_vector and (self.format == 1 or seeded.is_running_statistic(variable.name))
        is_constant = variable.is_state and not is_statistic and variable.name not in self.random_buffers
        if self._given[variable.name] is None if variable.name in self._given else is_constant:
            return None
        # A variable with one element looks constant even if it was drawn at random, so only 1 marks it as a scale.
        is_scale = is_constant_vector and bool(
            seeded.is_scale(raw.min(), self.format) if raw.numel() > 1 else raw.min() == 1
        )
        fan_in = shape[0] if variable.first_axis_is_input else int(numpy.prod(shape[1:]))
        if "Embedding" in type(module).__name__:
            fan_in = 1
        deviation = None if len(shape) < 2 or is_constant_vector else max(fan_in, 1) ** -0.5
        # A snapshot has no seed for a variable that is not saved, so that must not depend on a module's name.
        path = path if self.format == 1 or _identity(variable.raw) in self._saved else "unsaved"
        return seeded.VariableSpec(variable.name, path, shape, tuple(sorted(sizes)), is_scale, deviation)


def _identity(raw: Any) -> object:
    """Return what a variable and the detached tensor in a checkpoint have in common."""
    return None if torch.nn.parameter.is_lazy(raw) else (storage_of(raw), raw.shape, raw.storage_offset())


def _checksum(raw: Any) -> float:
    return float(raw.detach().sum().real.nan_to_num())


def _difference(after: Any, before: Any) -> Any:
    kind = torch.promote_types(after.dtype, torch.float64)
    return array_of(after.detach().to(kind) - before.detach().to(kind))
