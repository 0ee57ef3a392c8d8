"""Replaces what a model draws during a pass, as `numerics.draws` describes. Each framework adds its operations."""

from __future__ import annotations

import contextlib
import functools
import operator
import random
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator

import numpy

from ...numerics.batches import SEQUENCES
from ...numerics.draws import GRID, USUAL, Choice, Tally, Variant

# A loop that draws until it is content would never end on fixed numbers. After this many draws it gets real ones.
_MOST_DRAWS = 20_000
_active: list[Draws] = []


@dataclass
class Drawn:
    layer: str | None
    numbers: int
    is_integer: bool = False
    rates: set[float] = field(default_factory=set)


class Draws:
    """Fixes the draws of one pass, and tallies them for the layer that `layer` names, if it names one."""

    def __init__(self, variant: Variant = USUAL, layer: Callable[[], str | None] = lambda: None) -> None:
        self.tally, self._variant, self._layer = Tally(), variant, layer
        self._count = 0

    @contextlib.contextmanager
    def in_python(self) -> Iterator[None]:
        """Also fix the single uniform numbers of `random` and `numpy.random`."""
        _active.append(self)
        try:
            yield
        finally:
            _active.pop()

    def uniform_number(self, low: float, high: float) -> float | None:
        draw, value = self._start(1), low + (high - low) * self._variant.quantile
        return DrawnNumber(value, self, draw, low + (high - low) * GRID) if draw else None

    def outcome(self, draw: Drawn, choice: Choice, numbers: int) -> Any:
        """Tally a choice that is made for this many numbers of a draw, and return its outcome in this pass.

        Return None for a drawn integer. It is often a count, whose comparisons have to agree with each other.
        """
        if draw.layer and choice.rate not in draw.rates:
            # Dropout at a rate of 0 may as well draw nothing.
            if not draw.is_integer and (draw.rates == {0} or not (draw.rates or choice.rate)):
                self.tally.add_draw(draw.layer, draw.numbers if choice.rate else -draw.numbers)
            if choice.rate:
                self.tally.add_choice(draw.layer, draw.numbers, choice.rate, draw.is_integer or numbers <= SEQUENCES)
            draw.rates.add(choice.rate)
        return None if draw.is_integer else choice.rare if self._variant.is_rare(numbers) else choice.usual

    def _start(self, numbers: int) -> Drawn | None:
        self._count += 1
        if self._count > _MOST_DRAWS:
            return None
        if layer := self._layer():
            self.tally.add_draw(layer, numbers)
        return Drawn(layer, numbers)


class DrawnNumber(float):
    """A drawn number in Python, which notices when it is compared with a threshold."""

    def __new__(cls, value: float, draws: Draws, draw: Drawn, grid: Any) -> DrawnNumber:
        number = super().__new__(cls, value)
        vars(number).update(draws=draws, draw=draw, grid=grid)
        return number

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return float, (float(self),)

    def _compare(self, compare: Callable[[Any, Any], Any], other: Any) -> Any:
        known = vars(self)
        choice = Choice.among(compare(known["grid"], other)) if type(other) in (int, float) else None
        return known["draws"].outcome(known["draw"], choice, 1) if choice else compare(float(self), other)

    __lt__, __le__, __gt__, __ge__ = map(
        functools.partial(functools.partialmethod, _compare), (operator.lt, operator.le, operator.gt, operator.ge)
    )


@functools.lru_cache(maxsize=None)
def install_for_python() -> None:
    """Route single uniform numbers through the active `Draws`. This precedes all imports, which may bind the names."""

    def routed(usual: Callable[..., Any], takes_bounds: bool) -> Callable[..., Any]:
        def draw(*args: Any, **options: Any) -> Any:
            has_bounds = takes_bounds and len(args) == 2 and all(isinstance(item, (int, float)) for item in args)
            is_single = _active and not options and (has_bounds or not args)
            number = _active[-1].uniform_number(*(args or (0, 1))) if is_single else None
            return usual(*args, **options) if number is None else number

        return draw

    for module, names in ((random, "random uniform"), (numpy.random, "random rand random_sample uniform")):
        for name in names.split():
            setattr(module, name, routed(getattr(module, name), name == "uniform"))
