"""Words the impact of changes, which leads every report."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, Impact

# For each part of an impact: what is said if it is affected, if it is not, and if that is unknown.
_WORDS = (
    ("checkpoints do not load", "checkpoints load", "checkpoints were not compared"),
    ("outputs differ", "outputs are the same", "outputs were not compared"),
    ("training differs", "training is the same", "training was not compared"),
)
_SPARE_KEYS = "checkpoints have keys to spare"


class CaseImpact(NamedTuple):
    impact: Impact
    changes: Sequence[Change]


def impact_of(item: Comparison) -> str:
    return impact_line([CaseImpact(item.impact, item.changes)])


def impact_line(cases: Iterable[CaseImpact]) -> str:
    """Say what is affected in some cases, as in "checkpoints load, outputs are the same, training differs"."""
    cases, parts = list(cases), []
    breaks = any(change.breaks_checkpoints for case in cases for change in case.changes)
    for index, (affected, same, unknown) in enumerate(_WORDS):
        found = [case.impact[index] for case in cases]
        if index == 0 and not breaks:
            affected = _SPARE_KEYS
        words, count = (affected, found.count(True)) if True in found else (same, found.count(False))
        share = f"{words} in {count} of {len(found)} cases" + ("" if True in found else " (not compared in the rest)")
        parts.append(unknown if not count else words if count == len(found) else share)
    return ", ".join(parts)
