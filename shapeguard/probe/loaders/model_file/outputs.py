"""Names the tensors in whatever a model returns, and makes up a loss for them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections import deque
from types import ModuleType, SimpleNamespace
from typing import Any, Collection, Iterable, Iterator, Mapping, NamedTuple

import numpy

from ...frameworks.modules.adapter import Adapter
from ...numerics import seeded
from ...protocol.snapshot import FIELD, Seed

_DEEPEST = 12
_MOST_ITEMS = 10_000


class Contents(NamedTuple):
    """What a value holds, by names such as `logits` or `past_key_values[0][1]`. A bare tensor has an empty name."""

    tensors: dict[str, Any]
    others: dict[str, Any]
    """Numbers, numpy arrays and texts as tensors, and the tensors of named tuples once more under their fields."""


def contents_of(value: Any, adapter: Adapter, modules: Collection[int] = ()) -> Contents:
    """`modules` are the ids of the model's own, which a result may refer to. A cache can be a module too."""
    found = Contents({}, {})
    for path, item in _Walk(adapter, modules).leaves(value, "", (), in_object=False):
        name, is_tensor = path[1:].replace("]", "", 1), adapter.is_tensor(item)
        if is_tensor and FIELD not in path:
            found.tensors[name] = item
        else:
            found.others[name] = item if is_tensor else adapter.as_tensor(item)
    return found


class _Walk:
    def __init__(self, adapter: Adapter, modules: Collection[int]) -> None:
        self._adapter, self._modules = adapter, modules

    def leaves(self, value: Any, path: str, around: tuple[int, ...], in_object: bool) -> list[tuple[str, Any]]:
        """Return tensors and arrays with their paths. An object's single numbers and texts are its own business."""
        if self._adapter.is_tensor(value):
            return [(key, tensor) for key, tensor, _ in self._adapter.tensors_in(value, path)]
        if (array := _as_array(value)) is not None:
            return [] if in_object and not isinstance(value, numpy.ndarray) else [(path, array)]
        if len(around) >= _DEEPEST or id(value) in around or id(value) in self._modules:
            return []
        if (items := _items(value)) is not None:
            return self._inside(items, path, (*around, id(value)), in_object)
        return [] if isinstance(value, (type, ModuleType)) else self._of_object(value, path, (*around, id(value)))

    def _inside(
        self, items: Iterable[tuple[Any, Any]], path: str, around: tuple[int, ...], in_object: bool = True
    ) -> list[tuple[str, Any]]:
        return [each for key, item in items for each in self.leaves(item, f"{path}[{key}]", around, in_object)]

    def _of_object(self, value: Any, path: str, around: tuple[int, ...]) -> list[tuple[str, Any]]:
        """Name an object's tensors as iterating over it gives them, unless that leaves some out.

        So a cache has the names of the tuples that it has replaced, however it stores its tensors.
        """
        if isinstance(parts := self._adapter.contents(value), tuple):
            return self._inside(enumerate(parts), path, around)
        slots = (name for base in type(value).__mro__ for name in getattr(base, "__slots__", ()))
        attributes = {**{name: getattr(value, name, None) for name in slots}, **getattr(value, "__dict__", {})}
        held = self._inside(sorted(attributes.items()), path, around)
        items: list[Any] = []
        if held and not isinstance(value, Iterator):
            with contextlib.suppress(Exception):
                items = list(itertools.islice(value, _MOST_ITEMS))
        # Such a tuple may have room for a tensor that this model lacks.
        items = [tuple(each for each in item if each is not None) if type(item) is tuple else item for item in items]
        iterated = self._inside(enumerate(items), path, around)
        floats = {id(item) for _, item in held if not self._adapter.is_tensor(item) or self._adapter.is_float(item)}
        return iterated if iterated and floats <= {id(item) for _, item in iterated} else held


def _as_array(value: Any) -> Any:
    """Return a number, a list of numbers, a text or an array as an array of numbers, and else None."""
    if isinstance(value, (str, bytes)):
        return numpy.frombuffer(value.encode(errors="replace") if isinstance(value, str) else value, numpy.uint8)
    is_list = isinstance(value, (list, tuple)) and value and all(type(item) in (bool, int, float) for item in value)
    if not (is_list or isinstance(value, (int, float, complex, numpy.ndarray, numpy.generic))):
        return None
    array = numpy.asarray(value)
    return array if array.dtype.kind in "biufc" else _as_array(repr(array.tolist()))


def _items(value: Any) -> list[tuple[Any, Any]] | None:
    """Return the keys and items of a plain container, and None for any other value."""
    if isinstance(value, (Mapping, SimpleNamespace)):
        mapping = value if isinstance(value, Mapping) else vars(value)
        return sorted(mapping.items(), key=lambda item: str(item[0]))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    if not isinstance(value, (list, tuple, deque)):
        return None
    return [*enumerate(value), *((FIELD + name, item) for name, item in zip(getattr(value, "_fields", ()), value))]


def without_by_products(tensors: dict[str, Any], adapter: Adapter) -> dict[str, Any]:
    """Leave out the nested tensors that the outermost ones are computed from, such as a cache or hidden states.

    A library may or may not return these in training, and their gradients follow from those of the others.
    """
    depth = min(name.count("[") for name in tensors)
    nested = [name for name in tensors if name.count("[") > depth]
    outermost = [tensor for name, tensor in tensors.items() if name.count("[") == depth]
    are_inner = adapter.lead_to([tensors[name] for name in nested], outermost) if nested else []
    left_out = set(itertools.compress(nested, are_inner))
    return {name: tensor for name, tensor in tensors.items() if name not in left_out}


def projection_seeds(arrays: Mapping[str, Any], given: Mapping[str, Seed | None]) -> dict[str, Seed]:
    """Return each output's seed: the one `given` for its name, or else its own, which depends on its shape."""
    specs = [
        seeded.VariableSpec(
            name, "(projection)", item.shape, seeded.squeezed(item.shape), is_scale=False, deviation=1.0
        )
        for name, item in arrays.items()
    ]
    return dict(zip(arrays, seeded.seeds(specs, given)))


def projection(array: Any, seed: Seed) -> Any:
    """Return an output's gradient under a loss that sums its finite numbers with seeded weights."""
    return numpy.where(numpy.isfinite(array), seeded.variable_values(seed, array.shape), numpy.float32(0))
