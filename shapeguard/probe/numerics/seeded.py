"""Makes the inputs and the variables that a case runs on. They depend on the config alone, never on the revision."""

from __future__ import annotations

import random
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any, Hashable, Iterator, Sequence

import numpy

from .fingerprint import Padded

# The longest is not the first, and no length is a usual static size.
FRAMES = (12, 17, 7)
BATCH = len(FRAMES)
# The lengths of a dynamic axis that is not an input's first.
_FURTHER = (5, 3, 4)
# A network shortens raw audio by about this factor.
_SAMPLES_PER_FRAME = 160

QUANTILE = 0.51
"""What every random draw gives. Dropout with a rate of up to a half then keeps all, and still scales."""
NORMAL_QUANTILE = 0.025


def set_frames(longest: int) -> None:
    """Scale the sequences so that the longest has this length. 0 leaves them as they are."""
    global FRAMES
    if longest:
        FRAMES = (max(longest * FRAMES[0] // FRAMES[1], 1), longest, max(longest * FRAMES[2] // FRAMES[1], 1))


def reset_generators(seed: int) -> None:
    """Seed the global generators of Python and numpy."""
    random.seed(seed)
    numpy.random.seed(seed)


def _generator(key: object) -> Any:
    # numpy guarantees that the streams of this class never change.
    return numpy.random.RandomState(zlib.crc32(repr(key).encode()))


def _noise(generator: Any, shape: Sequence[int]) -> Any:
    """Draw uniform noise with variance 1."""
    noise = numpy.asarray(generator.randint(-32767, 32768, tuple(shape), numpy.int16), numpy.float32)
    noise *= numpy.float32(3**0.5 / 32767)
    return noise


def is_audio(dtype: str, static_sizes: Sequence[int]) -> bool:
    """Return whether an input is taken for raw audio: floats without features."""
    return dtype.startswith("float") and all(size == 1 for size in static_sizes)


def sequence_lengths(frames: Sequence[int], dynamic_axes: int, audio: bool) -> list[Any]:
    """Return the sequence lengths for each dynamic axis of an input, that of time first."""
    time = numpy.array(frames) * (_SAMPLES_PER_FRAME if audio and dynamic_axes == 1 else 1)
    further = numpy.array(_FURTHER[: len(frames)]) + BATCH - len(frames)
    return [further if axis else time for axis in range(dynamic_axes)]


def data(key: str, shape: Sequence[int], dtype: str, classes: int | None, lengths: dict[int, Any]) -> Any:
    """Make an input. `lengths` are as in `Padded`. The padding holds large numbers, which show if a layer reads it."""
    generator = _generator(key)
    if dtype == "string":
        return numpy.array([f"{key}-{index}" for index in range(int(numpy.prod(shape)))], object).reshape(shape)
    if dtype == "bool":
        return generator.randint(0, 2, shape).astype(bool)
    if classes or "int" in dtype:
        return (generator.randint(0, classes, shape) if classes else generator.randint(1, 4, shape)).astype(dtype)
    values = _noise(generator, shape)
    if dtype.startswith("complex"):
        values = values + 1j * _noise(generator, shape)
    return numpy.where(Padded(values, [], lengths).mask(), values, values + 4)


@dataclass(frozen=True)
class VariableSpec:
    """What a variable's value is derived from. Its name is not part of that, so a renamed variable keeps its value."""

    name: str
    layer: str
    shape: Sequence[int]
    sizes: tuple[int, ...]
    """The sizes that distinguish it from the layer's other variables."""
    is_scale: bool
    deviation: float | None
    """The standard deviation of a matrix. None gives values near 0 for a bias, or near 1 for a scale or a variance."""
    instance: Hashable = None
    """Tells apart several instances of the layer, which all get the same values."""

    @property
    def key(self) -> Hashable:
        return self.layer, self.sizes, self.is_scale


def variable_values(specs: Sequence[VariableSpec]) -> Iterator[Any]:
    """Yield each variable's value. Variables with equal keys are told apart by their index among these."""
    counts: Counter[Hashable] = Counter()
    for spec in specs:
        values = _noise(_generator((spec.key, counts[spec.key, spec.instance])), spec.shape)
        counts[spec.key, spec.instance] += 1
        values *= numpy.float32(0.1 if spec.deviation is None else spec.deviation)
        yield values + numpy.float32(spec.is_scale) if spec.deviation is None else values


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
