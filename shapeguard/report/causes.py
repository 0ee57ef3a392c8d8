"""Arranges changes for telling: effects under their cause, and one cause in many cases as one story."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shapeguard.core.change import Change, RunState
from shapeguard.core.kinds import Kind

_PHRASES: dict[Kind, str] = {
    "feature_axis": "the feature axis moved",
    "time_axis": "the time axis moved",
    "dims": "the dims changed",
    "dim_identity": "other axes are the same dim",
    "order": "the axes are in another order",
    "sparse": "the sparse dim changed",
    "dtype": "the dtype changed",
    "beam": "the beam changed",
    "batch": "the batch changed",
    "params": "the variables changed",
    "lengths": "the sequence lengths changed",
    "values": "the values changed",
}


@dataclass(frozen=True)
class Cause:
    """One layer's own changes in one case, and all that follows from them."""

    case: str
    own: list[Change]
    effects: list[Change]
    case_fits: bool
    """Whether checkpoints fit the case as a whole."""

    @property
    def subject(self) -> str:
        first = self.own[0]
        return (first.layer or "the config") + (f" ({first.layer_class})" if first.layer_class else "")

    @property
    def headline(self) -> str:
        notes = f" ({self.own[0].note})" if self.own[0].note else ""
        return ", ".join(dict.fromkeys(map(_phrase, self.own))) + notes

    @property
    def sides(self) -> list[tuple[str, str]]:
        """Before and after, once for changes that read the same."""
        return list(dict.fromkeys((change.before or "absent", change.after or "absent") for change in self.own))

    @property
    def followers(self) -> list[str]:
        return list(dict.fromkeys(change.layer or "" for change in self.effects if change.caused_by))

    @property
    def is_notice(self) -> bool:
        return all(change.level == "notice" for change in (*self.own, *self.effects))

    def checkpoints(self, most: int) -> str | None:
        if self.own[0].kind == "build":
            return None
        variables = [change for change in (*self.own, *self.effects) if change.kind == "params"]
        breaking = [change for change in variables if change.breaks_checkpoints]
        if breaking:
            return "checkpoints no longer fit: " + listing([_variable(change) for change in breaking], most, "; ")
        if not self.case_fits:
            return "checkpoints no longer fit, for another cause"
        if variables:
            return "checkpoints still load, but: " + listing([_variable(change) for change in variables], most, "; ")
        return "checkpoints still fit"


def stories(cases: Iterable[tuple[str, Sequence[Change]]], strict: bool) -> list[list[Cause]]:
    """Causes of one kind in one layer class make one story."""
    grouped: dict[object, list[Cause]] = defaultdict(list)
    for label, changes in cases:
        fits = not any(change.breaks_checkpoints for change in changes)
        by_origin: dict[str | None, list[Change]] = defaultdict(list)
        for change in changes:
            by_origin[change.origin].append(change)
        for group in by_origin.values():
            counting = [change for change in group if strict or change.level == "change"] or group
            own = [change for change in counting if not change.caused_by]
            own = own or [change for change in group if not change.caused_by] or counting[:1]
            # A layer's variables follow its shape, and have a line of their own.
            if any(change.kind not in ("params", "values", "lengths") for change in own):
                own = [change for change in own if change.kind != "params"]
            effects = [change for change in counting if change not in own]
            cause = Cause(label, own, effects, fits)
            grouped[own[0].layer_class, _phrase(own[0]), cause.is_notice].append(cause)
    return list(grouped.values())


def listing(items: Sequence[str], most: int, separator: str = ", ") -> str:
    return separator.join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _phrase(change: Change) -> str:
    if change.kind == "build":
        return "no longer builds" if change.new.failure else "builds now"
    if change.kind == "layer":
        return "the layer is new" if change.before is None else "the layer is gone"
    if isinstance(change.new, RunState):
        return "no longer runs" if change.new.failure else "runs now"
    return _PHRASES[change.kind]


def _variable(change: Change) -> str:
    if change.before is None or change.after is None:
        return f"{change.before} is gone" if change.before else f"{change.after} is new"
    return f"{change.old} -> {change.new.type_text if change.new.name == change.old.name else change.new}"
