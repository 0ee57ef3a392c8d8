"""Decides what random draws give, and describes them.

No draw is random. In the usual pass each gives the median of its distribution, so that neither a seed nor the order of
draws or axes plays a part. A draw that is compared with a threshold is a choice, whose rate is recorded. Two further
passes give the low and the high end of each distribution, and let the choices take their rarer outcome.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy

from ..protocol.snapshot import CHANCES, MAIN_BATCH, Measurement
from .batches import SEQUENCES
from .fingerprint import single_numbers

GRID = (numpy.arange(10_000) + 0.5) / 10_000
"""Evenly spaced quantiles. Doing to them what the model does to a draw gives the distribution of the result."""


class Variant(NamedTuple):
    name: str
    quantile: float
    normal_quantile: float

    def is_rare(self, numbers: int) -> bool:
        """Return whether a choice among this many numbers takes its rarer outcome.

        Branches and masks take turns, since a branch that is skipped would hide the masks inside it.
        """
        return self is (LOW if numbers <= SEQUENCES else HIGH)


# A little above the median, so that dropout with a rate of a half keeps all.
USUAL = Variant("usual", 0.51, 0.025)
# These stay inside a normal distribution that is truncated at two deviations.
LOW = Variant("low", 0.03, -1.88)
HIGH = Variant("high", 0.97, 1.88)
VARIANTS = USUAL, LOW, HIGH


class Choice(NamedTuple):
    rate: float
    """The probability of the rarer outcome."""
    usual: Any
    rare: Any

    @classmethod
    def among(cls, outcomes: Any) -> Choice | None:
        """Return the choice, if the `outcomes` for the quantiles of `GRID` have at most two values."""
        usual = outcomes[int(USUAL.quantile * len(outcomes))]
        others = outcomes[outcomes != usual]
        rare = others[0] if len(others) else usual
        if (others != rare).any():
            return None
        return cls(min(len(others), len(outcomes) - len(others)) / len(outcomes), usual.item(), rare.item())


class Tally:
    """Counts the numbers that each layer draws, and those of them that make a choice."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {}
        self._chances: dict[str, float] = {}
        self._has_branches = False

    def add_draw(self, layer: str, numbers: int) -> None:
        self._counts.setdefault(layer, Counter())["drawn"] += numbers

    def add_choice(self, layer: str, numbers: int, rate: float, is_branch: bool) -> None:
        self._counts.setdefault(layer, Counter())[f"of them decide an event with a chance of {rate:.3g}"] += numbers
        self._has_branches |= is_branch

    def add_chances(self, layer: str, total: float) -> None:
        """Note draws from given probabilities, by the sum of the probabilities of their likeliest outcomes."""
        self._chances[layer] = self._chances.get(layer, 0) + total

    def variants(self) -> tuple[Variant, ...]:
        """Return the further passes that can show something. Masks alone, as those of dropout, need only one."""
        counts = [each for each in self._counts.values() if each["drawn"]]
        are_all_choices = all(sum(each.values()) >= 2 * each["drawn"] for each in counts)
        return () if not counts else (HIGH,) if are_all_choices and not self._has_branches else (LOW, HIGH)

    def measurements(self) -> list[Measurement]:
        found = []
        for layer, counts in self._counts.items():
            chances = {CHANCES: self._chances[layer]} if layer in self._chances else {}
            if counts["drawn"]:
                found.append(
                    Measurement(layer, "random", batch=MAIN_BATCH, numbers=single_numbers({**counts, **chances}))
                )
        return found
