"""Names the tensors in whatever a model returns, and makes up a loss for them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections import Counter
from types import ModuleType
from typing import Any, Collection, Iterable, Iterator, Mapping

import numpy

from ...frameworks.modules.adapter import Adapter
from ...numerics import seeded

_DEEPEST = 12
_MOST_ITEMS = 10_000
_NUMBERS = bool, int, float, numpy.ndarray, numpy.generic


def named_tensors(value: Any, adapter: Adapter, modules: Collection[int] = ()) -> dict[str, Any]:
    """Return the tensors by names such as `logits` or `past_key_values[0][1]`. A single tensor has an empty name.

    `modules` are the ids of the model's own, which a result may refer to. A cache can be a module too.
    """
    found = _Walk(adapter, modules).tensors(value, "", ())
    return {path[1:].replace("]", "", 1): tensor for path, tensor in found}


def plain_values(value: Any, adapter: Adapter) -> dict[str, Any]:
    """Return the same for the numbers, arrays and texts beside the tensors, each as a tensor."""
    found = _Walk(adapter).plain(value, "")
    return {path[1:].replace("]", "", 1): adapter.as_tensor(array) for path, array in found}


class _Walk:
    def __init__(self, adapter: Adapter, modules: Collection[int] = ()) -> None:
        self._adapter, self._modules = adapter, modules

    def tensors(self, value: Any, path: str, around: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
        if self._adapter.is_tensor(value):
            yield from ((key, tensor) for key, tensor, _ in self._adapter.tensors_in(value, path))
        elif len(around) < _DEEPEST and id(value) not in around and not isinstance(value, (*_NUMBERS, str, bytes)):
            items = _items(value)
            if items is not None:
                yield from self._inside(items, path, (*around, id(value)))
            elif id(value) not in self._modules and not isinstance(value, (type, ModuleType)):
                yield from self._of_object(value, path, (*around, id(value)))

    def plain(self, value: Any, path: str) -> Iterator[tuple[str, Any]]:
        is_flat = isinstance(value, (list, tuple)) and value and all(type(item) in (bool, int, float) for item in value)
        if isinstance(value, str):
            yield path, numpy.frombuffer(value.encode(errors="replace"), numpy.uint8).copy()
        elif is_flat or (isinstance(value, _NUMBERS) and numpy.asarray(value).dtype.kind in "biufc"):
            yield path, numpy.asarray(value)
        elif path.count("[") < _DEEPEST:
            yield from (each for key, item in _items(value) or () for each in self.plain(item, f"{path}[{key}]"))

    def _inside(self, items: Iterable[tuple[Any, Any]], path: str, around: tuple[int, ...]) -> list[tuple[str, Any]]:
        return [each for key, item in items for each in self.tensors(item, f"{path}[{key}]", around)]

    def _of_object(self, value: Any, path: str, around: tuple[int, ...]) -> list[tuple[str, Any]]:
        """Name an object's tensors as iterating over it gives them, unless that leaves some out.

        So a cache has the names of the tuples that it has replaced, however it stores its tensors.
        """
        contents = self._adapter.contents(value)
        slots = (name for base in type(value).__mro__ for name in getattr(base, "__slots__", ()))
        attributes = {**{name: getattr(value, name, None) for name in slots}, **getattr(value, "__dict__", {})}
        held = self._inside(
            enumerate(contents) if isinstance(contents, tuple) else sorted(attributes.items()), path, around
        )
        items: list[Any] = []
        if held and not isinstance(value, Iterator):
            with contextlib.suppress(Exception):
                items = list(itertools.islice(value, _MOST_ITEMS))
        # Such a tuple may have room for a tensor that this model lacks.
        items = [tuple(each for each in item if each is not None) if type(item) is tuple else item for item in items]
        iterated = self._inside(enumerate(items), path, around)
        floats = {id(tensor) for _, tensor in held if self._adapter.is_float(tensor)}
        return iterated if iterated and floats <= {id(tensor) for _, tensor in iterated} else held


def _items(value: Any) -> list[tuple[Any, Any]] | None:
    """Return the keys and items of a plain container, and None for any other value."""
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    # The fields of a named tuple are read by position too, and it may have been a plain one.
    return list(enumerate(value)) if isinstance(value, (list, tuple)) else None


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


def projection(arrays: Iterable[Any]) -> Iterator[Any]:
    """Yield the gradient of each array under a loss that sums its finite numbers with seeded weights.

    The weights depend on the array's shape and on its index among those of that shape, and not on its name.
    """
    counts: Counter[tuple[int, ...]] = Counter()
    for array in arrays:
        source = seeded.generator(("projection", seeded.squeezed(array.shape), counts[seeded.squeezed(array.shape)]))
        counts[seeded.squeezed(array.shape)] += 1
        yield numpy.where(numpy.isfinite(array), seeded.noise(source, array.shape), numpy.float32(0))
