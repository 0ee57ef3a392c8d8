"""Builds drafts, and keeps the smallest that shows the change."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from shapeguard.compare.snapshots import compare
from shapeguard.core.case import Case
from shapeguard.core.change import BuildState, Change, DimRelation, Lengths, Numbers, RunState
from shapeguard.core.comparison import is_built
from shapeguard.core.kinds import Tolerance
from shapeguard.core.results import Reduction
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.protocol.snapshot import Beam, Variable
from shapeguard.returnn.configtext import generated_config
from shapeguard.returnn.reducer.draft import Draft, Place
from shapeguard.returnn.reducer.extract import extracts
from shapeguard.runner.runner import Runner

_MOST_DRAFTS = 600


def reduce(
    runner: Runner,
    case: Case,
    change: Change,
    stretches: Sequence[tuple[Revision, Revision]],
    folder: Path,
    tolerance: Tolerance,
) -> Reduction:
    """Return a config that shows the change in each stretch, of which the first ends at the culprit."""
    culprit = stretches[0][1]
    sides = runner.build([(revision, [case]) for revision in stretches[0]], task="export")
    build = next((outcome for side in sides if is_built(outcome := side[case])), None)
    if build is None or build.export is None:
        why = "only a net dict can be reduced" if build else "the config could not be built again"
        return Reduction(case, culprit, None, reason=why)
    whole = Draft.of(build.export, change.layer)
    tester = _DraftTester(runner, case, change, stretches, folder, tolerance)
    opaque: dict[Place, str] = {}
    for part in extracts(whole, {layer.name: layer for layer in build.snapshot.layers}):
        opaque = opaque or part.opaque()
        draft = part.without(list(part.opaque()))
        if tester.passing([draft]):
            draft = _shrink(draft, tester)
            comment = f"Layer {draft.subject!r} changes ({change.kind}) in {culprit.label}, in mode {case.mode}."
            return Reduction(case, culprit, draft.text(comment), len(draft.layers()))
    if opaque:
        options = ", ".join(f"{'/'.join(map(str, place[1:] or place))} is {what}" for place, what in opaque.items())
        return Reduction(case, culprit, None, reason=f"it needs options that cannot be written out: {options}")
    return Reduction(case, culprit, None, reason="its network does not show the change without the config's own code")


def _shrink(draft: Draft, tester: "_DraftTester") -> Draft:
    while True:
        start = draft
        for places_of in (Draft.layers, Draft.options):
            places = places_of(draft)
            removable = [places[index] for index in tester.passing([draft.without([place]) for place in places])]
            draft = _drop(draft, removable, tester)
        if draft == start:
            return draft


def _drop(draft: Draft, places: list[Place], tester: "_DraftTester") -> Draft:
    """Remove places of which each can go alone: all at once if that works, or else by halves."""
    if places and tester.passing([smaller := draft.without(places)]):
        return smaller
    if len(places) < 2:
        return draft
    middle = len(places) // 2
    return _drop(_drop(draft, places[:middle], tester), places[middle:], tester)


@dataclass
class _DraftTester:
    _runner: Runner
    _original: Case
    _change: Change
    _stretches: Sequence[tuple[Revision, Revision]]
    _folder: Path
    _tolerance: Tolerance
    _tried: set[str] = field(default_factory=set)

    def passing(self, drafts: Sequence[Draft]) -> list[int]:
        """Return the indices of the drafts that show the change. Once too many have been built, no new one does."""
        cases = {index: case for index, draft in enumerate(drafts) if (case := self._case(draft))}
        for stretch in self._stretches:
            before, after = self._runner.build([(revision, cases.values()) for revision in stretch])
            exact = stretch == self._stretches[0]
            cases = {
                index: case
                for index, case in cases.items()
                if isinstance(old := before[case], Build)
                and isinstance(new := after[case], Build)
                and any(
                    self._is_the_change(found, drafts[index], exact)
                    for found in compare(old.snapshot, new.snapshot, self._tolerance)
                )
            }
        return list(cases)

    def _is_the_change(self, found: Change, draft: Draft, exact: bool) -> bool:
        """Match a draft's change with the original. Across more than the culprit, only its kind has to match."""
        wanted = self._change
        if (found.kind, found.level) != (wanted.kind, wanted.level):
            return False
        same_values = all(
            _essence(one) == _essence(other) for one, other in ((found.old, wanted.old), (found.new, wanted.new))
        )
        return not exact or (found.layer == draft.subject and not found.caused_by and same_values)

    def _case(self, draft: Draft) -> Case | None:
        text = draft.text()
        if text not in self._tried and len(self._tried) >= _MOST_DRAFTS:
            return None
        self._tried.add(text)
        return Case(generated_config(text, self._folder), self._original.mode, values=self._original.values)


def _essence(value: object) -> object:
    """Return the part of a change's value that a draft keeps. A draft has other names, and runs on other numbers."""
    match value:
        case BuildState(failure):
            return failure and failure.exception
        case RunState(failure):
            return failure is None
        case Numbers() | Lengths():
            return type(value)
        case Variable():
            return replace(value, name="")
        case DimRelation():
            return value.is_same
        case Beam():
            return value.size
    return value
