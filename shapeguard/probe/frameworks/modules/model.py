"""Finds a model's modules and variables, seeds the variables, and puts them back after a pass."""

from __future__ import annotations

import abc
import contextlib
from typing import Any, Collection, Hashable, Iterator, Mapping

import numpy

from ...numerics import seeded
from ...numerics.batches import Batch
from ...protocol.snapshot import Seed, Variable
from .adapter import Adapter, ModuleVariable
from .flow import Flow
from .initial import InitialDraws

ROOT = "(model)"


def modules_of(root: Any, adapter: Adapter) -> list[tuple[str, Any]]:
    """Return each module with its path. A module that is shared has the shortest of its paths."""
    modules, seen = [("", root)], {id(root)}
    for path, module in modules:
        for name, child in adapter.children(module).items():
            if isinstance(child, adapter.module_classes) and id(child) not in seen:
                seen.add(id(child))
                modules.append((f"{path}.{name}".lstrip("."), child))
    return modules


class Model(abc.ABC):
    def __init__(
        self, root: Any, adapter: Adapter, checkpoint: dict[str, Any] | None, seeds: Mapping[str, Seed | None]
    ) -> None:
        self.root, self.adapter, self.format = root, adapter, adapter.format
        self.modules = modules_of(root, adapter)
        self.paths = {id(module): path for path, module in self.modules}
        self.variables = self._variables()
        """The path of a module, that module, and its variable under the full name. A shared one is listed once."""
        if checkpoint is None:
            checkpoint = {item.name: item.raw for _, _, item in self.variables if item.is_saved}
        identities = {key: self._identity(raw) for key, raw in sorted(checkpoint.items()) if self._exists(raw)}
        self._saved = set(filter(None, identities.values()))
        names = {self._identity(item.raw): item.name for _, _, item in self.variables}
        self._names = {key: names.get(identity) for key, identity in identities.items() if identity}
        """The variable that each key of the checkpoint holds. An alias is a further key of it."""
        self._given = {name: seeds[key] for key, name in self._names.items() if name and key in seeds}
        trainable = {self._identity(item.raw) for _, _, item in self.variables if item.is_trainable}
        self.checkpoint = [
            Variable(key, adapter.shape_of(checkpoint[key]), adapter.dtype_of(checkpoint[key]), identity in trainable)
            if identity
            else Variable(key, (), "object", False)
            for key, identity in identities.items()
        ]
        """As the model was made. A step may freeze or unfreeze variables."""
        self.random_buffers: Collection[str] = ()
        self.order_dependent: dict[str, list[str]] = {}
        self.kept: set[str] = set()
        """The variables that have been loaded, and so are not seeded."""
        self._kept_parameters: dict[str, Any] = {}
        self._specs: list[seeded.VariableSpec] | None = None
        self._seeds: dict[str, Seed] = {}
        self._is_positive = False

    @abc.abstractmethod
    def remember(self) -> None:
        """Note the variables' values, for `restore`."""

    @abc.abstractmethod
    def restore(self) -> dict[str, Any]:
        """Put the variables back as they were seeded, and return the differences of those that a pass has changed."""

    @abc.abstractmethod
    def take_gradients(self) -> dict[str, Any]:
        """Return each parameter's gradient as an array, or None, and clear it."""

    @abc.abstractmethod
    def _identity(self, raw: Any) -> Hashable:
        """Return what a variable and its entry in a checkpoint have in common, or None for what is no tensor."""

    @abc.abstractmethod
    def _assign(self, raw: Any, array: Any) -> None: ...

    def _exists(self, raw: Any) -> bool:
        """Return False for a variable that gets its shape only in the first call."""
        return True

    def _variables(self) -> list[tuple[str, Any, ModuleVariable]]:
        found = [
            (path, module, variable._replace(name=f"{path}.{variable.name}".lstrip(".")))
            for path, module in self.modules
            for variable in self.adapter.variables(module)
            if self._exists(variable.raw) and (variable.is_saved or self.format > 1)
        ]
        return list({id(item[2].raw): item for item in reversed(found)}.values())[::-1]

    def saved_variables(self) -> Iterator[ModuleVariable]:
        return (item for _, _, item in self.variables if self._identity(item.raw) in self._saved)

    def keep(self, variables: Collection[ModuleVariable]) -> None:
        """Let these variables keep their values. Call this before `seed`."""
        self.kept = {item.name for item in variables}
        arrays = ((item.name, self.adapter.array_of(item.raw)) for item in variables if not item.is_state)
        self._kept_parameters = {name: array.copy() for name, array in arrays if array is not None}

    def pretrained_variables(self, draws: InitialDraws) -> list[ModuleVariable]:
        """Return those that were loaded while the model was made. Without a matrix, they are taken for constants."""
        loaded = [item for item in self.saved_variables() if draws.is_from_outside(item.raw)]
        arrays = (self.adapter.array_of(item.raw) for item in loaded if not item.is_state)
        is_pretrained = any(item is not None and item.ndim > 1 and (item != item.flat[:1]).any() for item in arrays)
        return loaded if is_pretrained else []

    def modules_read(self, flow: Flow) -> set[str]:
        """Return the paths of the modules of which a pass has read a variable."""
        return {path for path, _, item in self.variables if flow.key_of(item.raw) in flow.read}

    def idle_modules(self, active: Collection[str]) -> list[str]:
        """Return the outermost modules that hold none of the `active` ones."""
        used = {"", *active}
        used |= {path[:index] for path in used for index, char in enumerate(path) if char == "."}
        return [path for path, _ in self.modules if path not in used and path.rpartition(".")[0] in used]

    def seed(self, positive: bool = False) -> None:
        if self._specs is None:
            # These are read from the initial values, which the first call overwrites.
            self._specs = list(filter(None, (self._spec(*item) for item in self.variables)))
            self._seeds = {spec.name: seed for spec, seed in zip(self._specs, seeded.seeds(self._specs, self._given))}
            self.order_dependent = seeded.order_dependent(self._specs) if self.format == 1 else {}
        self._is_positive, by_name = positive, {item.name: item.raw for _, _, item in self.variables}
        for name, array in self._kept_parameters.items():
            self._assign(by_name[name], array)
        for spec in self._specs:
            values = seeded.variable_values(self._seeds[spec.name], spec.shape, positive)
            self._assign(by_name[spec.name], values)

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

    def _spec(self, path: str, module: Any, variable: ModuleVariable) -> seeded.VariableSpec | None:
        """Describe how to seed a variable. Return None for one that keeps its value, such as a filterbank."""
        raw = self.adapter.array_of(variable.raw)
        if variable.name in self.kept or raw is None or not self.adapter.is_float(variable.raw) or not raw.size:
            return None
        shape, sizes = list(raw.shape), seeded.squeezed(raw.shape)
        is_constant_vector = len(sizes) < 2 and bool(raw.min() == raw.max())
        is_statistic = is_constant_vector and (self.format == 1 or seeded.is_running_statistic(variable.name))
        is_constant = variable.is_state and not is_statistic and variable.name not in self.random_buffers
        if self._given[variable.name] is None if variable.name in self._given else is_constant:
            return None
        # A variable with one element looks constant even if it was drawn at random, so only 1 marks it as a scale.
        is_scale = is_constant_vector and bool(
            seeded.is_scale(raw.min(), self.format) if raw.size > 1 else raw.min() == 1
        )
        fan_in = int(numpy.prod(shape[:-1] if variable.last_axis_is_output else shape[1:]))
        if "Embedding" in type(module).__name__:
            fan_in = 1
        deviation = None if len(shape) < 2 or is_constant_vector else max(fan_in, 1) ** -0.5
        # A snapshot has no seed for a variable that is not saved, so that must not depend on a module's name.
        path = path if self.format == 1 or self._identity(variable.raw) in self._saved else "unsaved"
        return seeded.VariableSpec(variable.name, path, shape, tuple(sorted(sizes)), is_scale, deviation)
