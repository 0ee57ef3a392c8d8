"""Groups changes for a reader: effects under their cause, and causes of one sort by case."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shapeguard.core.change import BuildState, Change, DimRelation, LayerAxis, Measured, RunState
from shapeguard.core.comparison import Undoing
from shapeguard.core.kinds import RUN_KINDS, Kind
from shapeguard.report import differences
from shapeguard.report.errors import brief
from shapeguard.report.folding import folded, runs
from shapeguard.report.plain import counted, listing
from shapeguard.report.searches import name_of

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
    variables: tuple[str, ...] = ()

    def text(self, most: int) -> str:
        return f"{self.verdict}: {listing(self.variables, most, '; ')}" if self.variables else self.verdict


class Sides(NamedTuple):
    """The texts for before and after."""

    before: str
    after: str
    part: str = ""
    """The tensor that they are about, where a cause is in several."""

    @classmethod
    def of(cls, change: Change, whole: bool = False) -> "Sides":
        """Errors are shortened, unless `whole`."""
        texts = ((change.old, change.before or "absent"), (change.new, change.after or "absent"))
        return cls(*(brief(text, whole) if _is_error(side) else text for side, text in texts))


@dataclass(frozen=True)
class Cause:
    """One layer's own changes in one case, and all that follows from them."""

    own: list[Change]
    effects: list[Change]
    case_fits: bool
    """Whether checkpoints fit the case as a whole."""
    undoing: Undoing | None = None

    @property
    def layer(self) -> str:
        return self.own[0].layer or "the config"

    @property
    def subject(self) -> str:
        return self.layer + (f" ({self.own[0].layer_class})" if self.own[0].layer_class else "")

    @property
    def headline(self) -> str:
        if self.own[0].renamed:
            return f"renamed {self.own[0].before} -> {self.own[0].after}"
        note = f" ({self.own[0].note})" if self.own[0].note else ""
        back = f", which undoes {name_of(self.undoing.earlier)}" if self.undoing else ""
        return ", ".join(map(_phrase, {_sort_of(change): change for change in self.own}.values())) + note + back

    def sides(self, whole: bool = False) -> list[Sides]:
        """Return them once for changes that read the same. A rename has them in its headline."""
        parts = {Sides.of(change, whole): change.tensor for change in self.own if not change.renamed}
        if len(set(parts.values())) == 1:
            return list(parts)
        return [sides._replace(part=part) for sides, part in parts.items()]

    @property
    def details(self) -> list[str]:
        return [] if self.own[0].renamed else list(differences.details(self.own))

    @property
    def followers(self) -> list[str]:
        return list(dict.fromkeys(change.layer or "" for change in self.effects if change.caused_by))

    @property
    def folded_followers(self) -> list[str]:
        return folded(self.followers)

    @property
    def is_notice(self) -> bool:
        return all(change.level == "notice" for change in (*self.own, *self.effects))

    @property
    def checkpoints(self) -> Checkpoints | None:
        if self.own[0].kind == "build":
            return None
        variables = [change for change in (*self.own, *self.effects) if change.kind == "params"]
        breaking = [change for change in variables if change.breaks_checkpoints]
        if self.undoing and not self.case_fits:
            return _checkpoints_after(self.undoing, [change for change in breaking if not change.renamed])
        if self.own[0].renamed and self.own[0].breaks_checkpoints:
            return Checkpoints("checkpoints no longer fit, until their keys are renamed")
        if breaking:
            return Checkpoints("checkpoints no longer fit", tuple(map(_variable, breaking)))
        if not self.case_fits:
            return Checkpoints("checkpoints no longer fit, for another cause")
        if variables:
            return Checkpoints("checkpoints still load, but", tuple(map(_variable, variables)))
        return Checkpoints("checkpoints still fit")

    @property
    def in_brief(self) -> str:
        """Its own facts in one line."""
        before, after, _ = Sides.of(self.own[0])
        effects = [f"effects in {counted(len(self.followers), 'layer')}"] if self.followers else []
        checkpoints = [self.checkpoints.text(1)] if self.checkpoints and self.checkpoints.variables else []
        return "; ".join([f"{self.layer}: {before} -> {after}", *effects, *checkpoints])


class Finding(NamedTuple):
    """The causes of one sort in a case. Cases of which a report would say just the same share one."""

    causes: list[Cause]
    cases: list[str]
    impact: str

    @property
    def in_brief(self) -> str:
        more = len(self.causes) - 1
        return self.causes[0].in_brief + (f"; the same kind of change in {counted(more, 'more layer')}" if more else "")

    def others(self, folds: bool = True) -> list[str]:
        """Return a line for each cause but the first. Those in a run of repeated blocks share one."""
        found = runs([cause.layer for cause in self.causes]) if folds else ()
        shared = {name: text for run in found for text in [f"each of {run}"] for name in run.names}
        return list(dict.fromkeys(shared.get(cause.layer) or cause.in_brief for cause in self.causes[1:]))


def group_causes(
    cases: Iterable[tuple[str, Sequence[Change]]],
    strict: bool,
    impacts: Mapping[str, str] | None = None,
    undoings: Sequence[Undoing] = (),
) -> list[list[Finding]]:
    """Find the causes among each labelled case's changes, and group those of one sort in one layer class."""
    undone = {(item.case.label, key): item for item in undoings for key in item.causes}
    groups: dict[Hashable, dict[Hashable, Finding]] = defaultdict(dict)
    for label, changes in cases:
        sorts: dict[Hashable, list[Cause]] = defaultdict(list)
        fits, impact = not any(change.breaks_checkpoints for change in changes), (impacts or {}).get(label, "")
        for own, effects in _causes(changes, strict):
            cause = Cause(own, effects, fits, undone.get((label, own[0].key)))
            earlier = cause.undoing and name_of(cause.undoing.earlier)
            sorts[own[0].layer_class, _sort_of(own[0]), own[0].function, cause.is_notice, earlier].append(cause)
        for sort, causes in sorts.items():
            facts = (
                impact,
                *(
                    (item.subject, item.headline, item.checkpoints, *item.sides(True), *item.details, *item.followers)
                    for item in causes
                ),
            )
            groups[sort].setdefault(facts, Finding(causes, [], impact)).cases.append(label)
    return [list(group.values()) for group in groups.values()]


def one_line_each(findings: Iterable[Finding]) -> tuple[str, list[str]]:
    """Return a heading and a line for each case, for the findings of a group that are not described in full."""
    lines = [f"{case}: {finding.in_brief}" for finding in findings for case in finding.cases]
    return f"The same kind of change in {counted(len(lines), 'more case')}:", lines


def groups_that_count(groups: list[list[Finding]], strict: bool) -> list[list[Finding]]:
    """Return the groups without the notices, unless those count."""
    return [group for group in groups if strict or not group[0].causes[0].is_notice]


def _causes(changes: Sequence[Change], strict: bool) -> Iterator[tuple[list[Change], list[Change]]]:
    """Yield each cause's own changes, and those that follow from it."""
    by_origin: dict[Hashable, list[Change]] = defaultdict(list)
    for change in changes:
        by_origin[change.origin, bool(change.renamed)].append(change)
    for related in by_origin.values():
        shown = [change for change in related if strict or change.level == "change"] or related
        own = [change for change in shown if not change.caused_by]
        own = own or [change for change in related if not change.caused_by] or shown[:1]
        # A layer's variables follow its shape, and have a line of their own.
        if any(change.kind not in ("params", *RUN_KINDS) for change in own):
            own = [change for change in own if change.kind != "params"]
        yield own, [change for change in shown if change not in own]


def _checkpoints_after(undoing: Undoing, breaking: list[Change]) -> Checkpoints:
    earlier = name_of(undoing.earlier)
    verdict = f"checkpoints from before {earlier} fit again, and those made since do not"
    if not undoing.checkpoints_fit:
        verdict = f"checkpoints made since {earlier} do not fit, nor for another cause those from before"
    return Checkpoints(verdict, tuple(map(_variable, breaking)))


def _is_error(side: object) -> bool:
    measurement = side.measurement if isinstance(side, Measured) else None
    return isinstance(side, BuildState | RunState) or bool(measurement and measurement.not_run)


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
