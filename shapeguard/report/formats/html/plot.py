"""Plots how much the values differ along the layers, on a logarithmic scale, with the tolerance."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shapeguard.core.comparison import LayerDistance
from shapeguard.report.plain import counted

_UNPAIRED, _TOP, _BOTTOM, _ZERO, _HEIGHT = 8, 26, 116, 134, 144
_MOST_TICKS = 4


class Point(NamedTuple):
    x: float
    """In percent of the width, so that the plot fits any screen."""
    y: int
    mark: str
    tip: str


class Plot(NamedTuple):
    points: list[Point]
    limits: list[tuple[float, float, int]]
    """The tolerance, as levels from one x to another."""
    ticks: list[tuple[str, int]]
    summary: str
    height: int = _HEIGHT


def plot(distances: Sequence[LayerDistance], marks: Mapping[str, str], most: int) -> Plot:
    """Plot up to `most` points. Of neighbours that have to share one, that is the one with the largest difference."""
    size = math.ceil(len(distances) / most)
    parts = (distances[start : start + size] for start in range(0, len(distances), size))
    shown = [max(part, key=lambda item: item.distance) for part in parts]
    powers = [
        math.log10(number) for item in shown for number in (item.distance, item.limit) if 0 < number < math.inf
    ] or [0]
    low, high = math.ceil(min(powers)) - 1, math.floor(max(powers)) + 1

    def y(number: float) -> int:
        if number == math.inf:
            return _UNPAIRED
        return round(_BOTTOM - (math.log10(number) - low) / (high - low) * (_BOTTOM - _TOP)) if number else _ZERO

    def x(index: float) -> float:
        return round(100 * index / len(shown), 2)

    points = [
        Point(x(index + 0.5), y(item.distance), marks.get(item.layer, ""), f"{item.layer}: {item.distance:.1e}")
        for index, item in enumerate(shown)
    ]
    levels = ((limit, list(run)) for limit, run in itertools.groupby(range(len(shown)), lambda at: shown[at].limit))
    limits = [(x(run[0]), x(run[-1] + 1), y(limit)) for limit, run in levels]
    ticks = [(f"1e{power}", y(10.0**power)) for power in range(high, low - 1, -math.ceil((high - low) / _MOST_TICKS))]
    unpaired = [("∞", _UNPAIRED)] if any(point.y == _UNPAIRED for point in points) else []
    return Plot(points, limits, [*unpaired, *ticks, ("0", _ZERO)], _summary(distances))


def _summary(distances: Sequence[LayerDistance]) -> str:
    beyond, layers = [item for item in distances if item.distance > item.limit], counted(len(distances), "layer")
    if not beyond:
        return f"Of {layers}, none is beyond the tolerance of {distances[0].limit:g}."
    first, largest = beyond[0], max(beyond, key=lambda item: item.distance)
    most = f"and most {largest.layer}, by {largest.distance:.0e}"
    if largest.distance == math.inf:
        most = "and those at ∞ differ in their shape or in where they are finite"
    count = f"{len(beyond)} {'is' if len(beyond) == 1 else 'are'}"
    return f"Of {layers}, {count} beyond the tolerance of {first.limit:g}: first {first.layer}, {most}."
