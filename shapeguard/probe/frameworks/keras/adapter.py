"""Teaches the observer the layers, masks, weights and optimizers of Keras, on either backend."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from types import FunctionType
from typing import Any, Callable, Iterator, Mapping

import numpy

from ... import failure
from ...numerics import fingerprint, seeded
from ...numerics.draws import USUAL
from ...protocol.snapshot import MASK, Measurement
from ..modules.adapter import Adapter, ModuleVariable
from ..modules.model import Model
from . import backend_of, weights_file


def adapter_for(library: Any) -> KerasAdapter:
    """Return the adapter for `keras` or `tf_keras`, on top of that of its backend."""
    backend: type[Adapter]
    if backend_of(library) == "torch":
        from ..torch.adapter import TorchAdapter as backend
    else:
        from ..tensorflow.eager.adapter import EagerAdapter as backend
    adapter: KerasAdapter = type("KerasAdapter", (KerasAdapter, backend), {})()
    adapter.library, adapter.module_classes = library, (library.layers.Layer,)
    return adapter


class KerasAdapter(Adapter):
    library: Any

    def children(self, module: Any) -> Mapping[str, Any]:
        """Name a layer by the attribute that holds it, or else by its own name."""
        is_graph = isinstance(module, self.library.Sequential) or hasattr(module, "_nodes_by_depth")
        attributes = dict(reversed(list(_held({} if is_graph else super().children(module)))))
        layers = (item for item in _inner_layers(module) if not isinstance(item, self.library.layers.InputLayer))
        named = [(attributes.get(id(layer)) or _own_name(layer), layer) for layer in layers]
        return dict(zip(_numbered([name for name, _ in named]), (layer for _, layer in named)))

    def entry_points(self, module_class: type) -> Iterator[tuple[FunctionType, str]]:
        """Yield only `__call__`. It casts a layer's inputs, and gives its results their masks."""
        for base in module_class.__mro__:
            if inspect.isfunction(call := vars(base).get("__call__")) and issubclass(base, self.module_classes):
                yield inspect.unwrap(call), ""

    def variables(self, module: Any) -> Iterator[ModuleVariable]:
        inner = {id(weight) for layer in _inner_layers(module) for weight in layer.weights}
        own = [weight for weight in module.weights if id(weight) not in inner]
        trainable = set(map(id, module.trainable_weights))
        names = (re.sub(r".*/|:\d+$|(?<=ariable)_\d+", "", weight.name).replace(".", "_") for weight in own)
        for name, weight in zip(_numbered(list(names)), own):
            is_trainable = id(weight) in trainable
            yield ModuleVariable(name, _raw(weight), not is_trainable, is_trainable, last_axis_is_output=True)

    def tensors_in(self, value: Any, key: str = "", in_list: bool = False) -> Iterator[tuple[str, Any, bool]]:
        yield from super().tensors_in(value, key, in_list)
        if self.is_tensor(value) and self.is_tensor(mask := getattr(value, "_keras_mask", None)):
            yield key + MASK, mask, in_list

    def saved(self, model: Model, owners: Mapping[str, str], step: str) -> list[Measurement]:
        arrays = {item.name: self.array_of(item.raw) for item in model.saved_variables()}
        return weights_file.measure(model.root, arrays, owners, step)

    def updates(
        self, make_optimizer: Callable[[], Any], variables: Mapping[str, Any], owners: Mapping[str, str], step: str
    ) -> list[Measurement]:
        """`make_optimizer` returns the model with its optimizer, which needs the variables as Keras has them."""
        model, optimizer = make_optimizer()
        if optimizer is None:
            return []
        before = {name: self.array_of(raw).astype(numpy.float64) for name, raw in variables.items()}
        weights = [
            weight for weight in model.trainable_weights if any(_raw(weight) is raw for raw in variables.values())
        ]
        for turn in range(2):
            arrays = (seeded.gradients(tuple(weight.shape))[turn] for weight in weights)
            gradients = [self.tensor_like(_raw(item), array) for item, array in zip(weights, arrays)]
            with failure.config_code(), self.flow(USUAL):
                optimizer.apply_gradients(zip(gradients, weights))
        with failure.config_code():
            options = optimizer.get_config()
        numbers = {key: item for key, item in sorted(options.items()) if type(item) in (int, float, bool)}
        found = [Measurement(step, "update", numbers=fingerprint.single_numbers(numbers))]
        for name, raw in variables.items():
            moved = fingerprint.of_variable(self.array_of(raw) - before[name])
            found.append(Measurement(owners[name], "update", name, values=moved))
        return found


def _raw(weight: Any) -> Any:
    """Return the backend's variable. In tf-keras a weight is one, and its `value` is a method."""
    return weight if callable(weight.value) else weight.value


def _inner_layers(layer: Any) -> list[Any]:
    return list(layer._flatten_layers(include_self=False, recursive=False))


def _held(attributes: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    """Yield the id of each attribute and of each item in one, with its name. Keras's own lists are left out."""
    yield from ((id(value), name.lstrip("_")) for name, value in attributes.items())
    for name, value in attributes.items():
        if isinstance(value, (list, tuple, dict)) and name not in ("_layers", "_modules", "_self_tracked_trackables"):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((id(item), f"{name.lstrip('_')}.{key}") for key, item in items if not name.startswith("_self"))


def _own_name(layer: Any) -> str:
    """Return a layer's name. Keras numbers its own names through the whole process, so that number is dropped."""
    stem = re.sub(r"_\d+$", "", layer.name)
    return stem if stem.replace("_", "") == type(layer).__name__.lower() else str(layer.name)


def _numbered(names: list[str]) -> Iterator[str]:
    """Yield `dense`, `dense_1` and so on for equal names."""
    counts: Counter[str] = Counter()
    for name in names:
        yield f"{name}_{counts[name]}" if counts[name] else name
        counts[name] += 1
