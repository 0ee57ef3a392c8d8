"""The inputs and parameters that a case runs on. They depend on the config alone, never on the revision."""

from __future__ import annotations

import zlib
from typing import Any, Sequence

import numpy

from .fingerprint import Padded

# The longest is not the first, and no length is a usual static size.
FRAMES = (12, 17, 7)
FURTHER = (5, 3, 4)
"""The lengths of a dynamic axis that is not an input's first."""
BATCH = len(FRAMES)
SAMPLES_A_FRAME = 160
"""An input of floats with no features is taken for raw audio, which a network shortens by about this factor."""

QUANTILE = 0.51
"""What every random draw gives. Dropout with a rate of up to a half then keeps all, and still scales."""
NORMAL_QUANTILE = 0.025


def set_frames(longest: int) -> None:
    """For a network that needs longer sequences. 0 leaves them as they are."""
    global FRAMES
    if longest:
        FRAMES = (max(longest * FRAMES[0] // FRAMES[1], 1), longest, max(longest * FRAMES[2] // FRAMES[1], 1))


def _generator(key: object) -> Any:
    """numpy keeps the streams of this class the same for ever."""
    return numpy.random.RandomState(zlib.crc32(repr(key).encode()))


def _noise(generator: Any, shape: Sequence[int]) -> Any:
    """Uniform, with variance 1."""
    noise = numpy.asarray(generator.randint(-32767, 32768, tuple(shape), numpy.int16), numpy.float32)
    noise *= numpy.float32(3**0.5 / 32767)
    return noise


def is_audio(dtype: str, static_sizes: Sequence[int]) -> bool:
    return dtype.startswith("float") and all(size == 1 for size in static_sizes)


def data(key: str, shape: Sequence[int], dtype: str, classes: int | None, lengths: dict[int, Any]) -> Any:
    """An input. `lengths` are as in `Padded`; what lies past them is junk that would show in any result."""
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


def matrix(key: object, shape: Sequence[int], deviation: float) -> Any:
    values = _noise(_generator(key), shape)
    values *= numpy.float32(deviation)
    return values


def vector(key: object, shape: Sequence[int], *, is_scale: bool) -> Any:
    """Near 0 for a bias, and near 1 for a scale or a variance."""
    return matrix(key, shape, 0.1) + numpy.float32(is_scale)


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
