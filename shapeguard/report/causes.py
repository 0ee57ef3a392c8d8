"""Groups changes for a reader: effects under their cause, and causes of the same sort across cases."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shapeguard.core.change import BuildState, Change, DimRelation, LayerAxis, Measured, RunState
from shapeguard.core.kinds import RUN_KINDS, Kind
from shapeguard.report import differences
from shapeguard.report.folding import folded, runs
from shapeguard.report.plain import listing

_PHRASES: dict[Kind, str] = {
    "feature_axis": "the feature axis moved",
    "time_axis": "the time axis moved",
    "order": "the axes are in another order",
    "sparse": "the sparse dim changed",
    "params": "the variables changed",
    "lengths": "the sequence lengths changed",
    "random": "the random draws changed",
    "state": "the state after a step changed",
    "gradient": "the gradients changed",
    "update": "the optimizer's update changed",
    "init": "the initial values changed",
}
_FAILING_PARTS: dict[Kind, str] = {"loss": "the loss ", "gradient": "the backward pass ", "update": "the optimizer "}


class Checkpoints(NamedTuple):
    """Whether checkpoints still fit, and the variables that are the reason."""

    verdict: str
    variables: str = ""

    def __str__(self) -> str:
        return f"{self.verdict}: {self.variables}" if self.variables else self.verdict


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
        if self.own[0].renamed:
            return f"renamed {self.own[0].before} -> {self.own[0].after}"
        note = f" ({self.own[0].note})" if self.own[0].note else ""
        return ", ".join(map(_phrase, {_sort_of(change): change for change in self.own}.values())) + note

    @property
    def sides(self) -> list[tuple[str, str]]:
        """The texts for before and after, once for changes that read the same. A rename has them in its headline."""
        changes = (change for change in self.own if not change.renamed)
        return list(dict.fromkeys((change.before or "absent", change.after or "absent") for change in changes))

    @property
    def details(self) -> list[str]:
        return list(differences.details(self.own)) if self.sides else []

    @property
    def followers(self) -> list[str]:
        return list(dict.fromkeys(change.layer or "" for change in self.effects if change.caused_by))

    @property
    def folded_followers(self) -> list[str]:
        return folded(self.followers)

    @property
    def is_notice(self) -> bool:
        return all(change.level == "notice" for change in (*self.own, *self.effects))

    def checkpoints(self, most: int) -> Checkpoints | None:
        if self.own[0].kind == "build":
            return None
        if self.own[0].renamed and self.own[0].breaks_checkpoints:
            return Checkpoints("checkpoints no longer fit, until their keys are renamed")
        variables = [change for change in (*self.own, *self.effects) if change.kind == "params"]
        if breaking := [_variable(change) for change in variables if change.breaks_checkpoints]:
            return Checkpoints("checkpoints no longer fit", listing(breaking, most, "; "))
        if not self.case_fits:
            return Checkpoints("checkpoints no longer fit, for another cause")
        if variables:
            return Checkpoints("checkpoints still load, but", listing(list(map(_variable, variables)), most, "; "))
        return Checkpoints("checkpoints still fit")


def group_causes(cases: Iterable[tuple[str, Sequence[Change]]], strict: bool) -> list[list[Cause]]:
    """Find the causes among each labelled case's changes, and group those of one sort in one layer class."""
    groups: dict[object, list[Cause]] = defaultdict(list)
    for label, changes in cases:
        fits = not any(change.breaks_checkpoints for change in changes)
        by_origin: dict[object, list[Change]] = defaultdict(list)
        for change in changes:
            by_origin[change.origin, bool(change.renamed)].append(change)
        for related in by_origin.values():
            counting = [change for change in related if strict or change.level == "change"] or related
            own = [change for change in counting if not change.caused_by]
            own = own or [change for change in related if not change.caused_by] or counting[:1]
            # A layer's variables follow its shape, and have a line of their own.
            if any(change.kind not in ("params", *RUN_KINDS) for change in own):
                own = [change for change in own if change.kind != "params"]
            cause = Cause(label, own, [change for change in counting if change not in own], fits)
            groups[own[0].layer_class, _sort_of(own[0]), own[0].function, cause.is_notice].append(cause)
    return list(groups.values())


def other_places(group: Sequence[Cause], describe: Callable[[Cause], str], folds: bool = True) -> list[str]:
    """Return a text for each cause of a group but the first. Those in a run of repeated blocks share one."""
    layers: dict[str, list[str]] = defaultdict(list)
    for cause in group if folds else ():
        layers[cause.case].append(cause.own[0].layer or "")
    found = ((case, run, f"each of {run}") for case, names in layers.items() for run in runs(names))
    shared = {(case, name): text for case, run, text in found for name in run.names}
    texts = ((item.case, shared.get((item.case, item.own[0].layer or "")) or describe(item)) for item in group[1:])
    return list(dict.fromkeys(": ".join(filter(None, parts)) for parts in texts))


def _sort_of(change: Change) -> tuple[Kind, object]:
    """Return the kind, and the direction for a change between two states."""
    if isinstance(change.new, BuildState | RunState):
        return change.kind, change.new.failure is None
    if isinstance(change.new, DimRelation):
        return change.kind, change.new.is_same
    if change.renamed:
        return change.kind, "renamed"
    return change.kind, change.old is None if change.kind == "layer" else None


def _phrase(change: Change) -> str:
    match change.new:
        case BuildState(failure):
            return "no longer builds" if failure else "builds now"
        case RunState(failure):
            return _FAILING_PARTS.get(change.kind, "") + ("no longer runs" if failure else "runs now")
        case DimRelation(is_same, axes):
            both = " and ".join(map(_axis_name, axes))
            return f"{both} were two dims, and now are one" if is_same else f"{both} were one dim, and no longer are"
    if change.kind == "layer":
        return "the layer is new" if change.old is None else "the layer is gone"
    return _PHRASES.get(change.kind, f"the {change.kind.replace('_', ' ')} changed")


def _axis_name(item: LayerAxis) -> str:
    roles = {item.layer.feature_axis: "the feature dim", item.layer.time_axis: "the time dim", None: "the sparse dim"}
    return f"{roles.get(item.axis, f'axis {item.axis}')} of {item.layer.name}"


def _variable(change: Change) -> str:
    old, new = change.old, change.new
    if isinstance(new, Measured):
        return f"{new.subject} is {'now' if change.breaks_checkpoints else 'no longer'} saved"
    if old is None or new is None:
        return f"{old} is gone" if old else f"{new} is new"
    return f"{old} -> {new.type_text}"
