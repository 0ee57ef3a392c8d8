"""Makes the variables that a case runs on. They depend on the config alone, never on the revision."""

from __future__ import annotations

import random
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Hashable, Mapping, Sequence

import numpy

from ..protocol.snapshot import Layer, Seed


def reset_generators(seed: int) -> None:
    """Seed the global generators of Python and numpy, and those that numpy makes without a seed."""
    random.seed(seed)
    numpy.random.seed(seed)
    # A generator without a seed, such as `default_rng()`, gets one from this function.
    vars(numpy.random.bit_generator)["randbits"] = random.Random(seed).getrandbits


def generator(key: object) -> Any:
    # numpy guarantees that the streams of this class never change.
    return numpy.random.RandomState(_stream(key))


def _stream(key: object) -> int:
    return zlib.crc32(repr(key).encode())


def noise(source: Any, shape: Sequence[int]) -> Any:
    """Draw uniform noise with variance 1."""
    drawn = numpy.asarray(source.randint(-32767, 32768, tuple(shape), numpy.int16), numpy.float32)
    drawn *= numpy.float32(3**0.5 / 32767)
    return drawn


@dataclass(frozen=True)
class VariableSpec:
    """What a variable's own seed is derived from. Its name is not part of that."""

    name: str
    layer: str
    shape: Sequence[int]
    sizes: tuple[int, ...]
    """The sizes that distinguish it from the layer's other variables."""
    is_scale: bool
    deviation: float | None
    instance: Hashable = None
    """Tells apart several instances of the layer, which all get the same values."""

    @property
    def key(self) -> Hashable:
        return self.layer, self.sizes, self.is_scale


def seeds(specs: Sequence[VariableSpec], given: Mapping[str, Seed | None]) -> list[Seed]:
    """Return each variable's seed: the one `given` for its name, or else its own.

    Variables with equal keys are told apart by their index among these.
    """
    counts: Counter[Hashable] = Counter()
    found = []
    for spec in specs:
        own = Seed(_stream((spec.key, counts[spec.key, spec.instance])), spec.is_scale, spec.deviation)
        counts[spec.key, spec.instance] += 1
        found.append(given.get(spec.name) or own)
    return found


def variable_values(seed: Seed, shape: Sequence[int], positive: bool = False) -> Any:
    """Return a variable's values. With `positive`, none is negative, and a matrix keeps the mean of its input."""
    values = noise(numpy.random.RandomState(seed.stream), shape)
    if positive:
        values = numpy.abs(values) * numpy.float32(seed.deviation or 1)
    values *= numpy.float32(0.1 if seed.deviation is None else seed.deviation)
    return values + numpy.float32(seed.is_scale) if seed.deviation is None else values


def with_seeds(layer: Layer, by_key: Mapping[str, Seed]) -> Layer:
    return replace(layer, variables=tuple(replace(item, seed=by_key.get(item.name)) for item in layer.variables))


def order_dependent(specs: Sequence[VariableSpec]) -> dict[str, list[str]]:
    """Return for each layer the names of the variables whose values depend on the order in which they were made."""
    counts = Counter(spec.key for spec in specs)
    names: dict[str, list[str]] = {}
    for spec in specs:
        if counts[spec.key] > 1:
            names.setdefault(spec.layer, []).append(spec.name)
    return names


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def is_scale(constant: float, format: int) -> bool:
    """Return whether a vector that starts as this one number is a scale or a variance, and not a bias."""
    return bool(constant > (0 if format == 1 else 0.5))


def is_running_statistic(name: str) -> bool:
    """Return whether a buffer's name is that of a mean or a variance, whose initial 0 or 1 would hide its use."""
    return name.endswith(("mean", "var", "variance"))


def gradients(shape: Sequence[int]) -> list[Any]:
    """Return gradients for two updates: a large one that clipping cuts, and a small one. Both span many magnitudes."""
    source = generator(("gradient", squeezed(shape)))
    return [noise(source, shape) * 10.0 ** source.uniform(-7, top, tuple(shape)) for top in (3, -2)]
