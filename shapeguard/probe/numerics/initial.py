"""Describes a variable's initial values: by their distribution if they are random, and else exactly."""

from __future__ import annotations

from typing import Any, Iterable, Literal, NamedTuple

import numpy

from ..protocol.snapshot import Distribution, Measurement, Values
from . import fingerprint

_SPREADS = {"uniform": 0.866, "normal": 0.798, "truncated normal": 0.822}
_MOST_FOR_SPREAD = 1 << 18


class Sample(NamedTuple):
    size: int
    mean: float
    deviation: float
    low: float
    high: float

    @classmethod
    def of(cls, array: Any) -> Sample:
        flat = array.reshape(-1)
        # The numbers are summed as distances from one near their mean, so that the variance keeps its digits.
        centre = float(flat[: fingerprint.CHUNK].mean(dtype=numpy.float64))
        total = squares = 0.0
        for start in range(0, flat.size, fingerprint.CHUNK):
            distances = flat[start : start + fingerprint.CHUNK].astype(numpy.float64)
            distances -= centre
            total, squares = total + float(distances.sum()), squares + float(distances @ distances)
        shift = total / flat.size
        variance = max(squares / flat.size - shift * shift, 0) if numpy.isfinite(squares) else squares
        return cls(flat.size, centre + shift, variance**0.5, float(flat.min()), float(flat.max()))

    @property
    def extremes(self) -> tuple[float, ...]:
        return tuple((end - self.mean) / (self.deviation or 1) for end in (self.low, self.high))


class Draw(NamedTuple):
    """The numbers that one op drew, and their distribution."""

    family: Literal["uniform", "normal", "truncated normal"]
    mean: float
    deviation: float
    sample: Sample

    def moved_onto(self, sample: Sample) -> tuple[float, float] | None:
        """Return the true mean and deviation of a sample that is this draw, scaled and shifted. Else return None."""
        own = self.sample
        if sample == own:
            return self.mean, self.deviation
        # Any two numbers can be moved onto any other two.
        if sample.size != own.size or own.size < 3 or not numpy.allclose(sample.extremes, own.extremes, atol=1e-4):
            return None
        factor = sample.deviation / own.deviation
        return sample.mean + factor * (self.mean - own.mean), factor * self.deviation


def measure(layer: str, name: str, array: Any, draws: Iterable[Draw] | None) -> Measurement:
    """Describe a variable. `draws` are the known ones that it was made from, and None means that it is not random."""
    if draws is None or array.dtype.kind == "c" or not array.size or not numpy.isfinite(array).all():
        return Measurement(layer, "init", name, values=fingerprint.of_variable(array))
    sample = Sample.of(array)
    if sample.size > 1 and sample.low == sample.high:
        return Measurement(layer, "init", name, values=fingerprint.of_variable(array))
    fixed = _fixed_part(array.reshape(-1))
    for draw in draws if fixed is None else ():
        if moments := draw.moved_onto(sample):
            mean, deviation = _rounded(*moments)
            exact = Distribution(draw.family, mean, deviation, _SPREADS[draw.family], sample.size)
            return Measurement(layer, "init", name, distribution=exact)
    some = array.reshape(-1)[:: sample.size // _MOST_FOR_SPREAD + 1]
    spread = round(float(numpy.abs(some - sample.mean).mean()) / (sample.deviation or 1), 3)
    extremes = tuple(round(end, 4) for end in sample.extremes)
    found = Distribution("sample", *_rounded(sample.mean, sample.deviation), spread, sample.size, extremes)
    return Measurement(layer, "init", name, values=fixed, distribution=found)


def _fixed_part(flat: Any) -> Values | None:
    """Return the fingerprint of the runs of equal numbers, such as a forget gate's bias or a padding row of zeros."""
    # Numbers that were drawn in half precision repeat by chance.
    if (
        flat.dtype.kind != "f"
        or flat.itemsize < 4
        or not (flat[:: flat.size // 1000 + 1].astype(numpy.float32).view(numpy.uint32) % 8192).any()
    ):
        return None
    repeats = flat[1:] == flat[:-1]
    repeats = repeats[1:] & repeats[:-1] if flat.size > 1000 else repeats
    if not repeats.any():
        return None
    return fingerprint.of_variable(numpy.where(repeats, numpy.abs(flat[: len(repeats)]) + 1, 0))


def _rounded(mean: float, deviation: float) -> tuple[float, float]:
    is_centred = abs(mean) < 1e-4 * deviation
    return 0.0 if is_centred else float(f"{mean:.5g}"), float(f"{deviation:.5g}")
