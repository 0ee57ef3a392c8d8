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
from shapeguard.probe.protocol.messages import Build, Outcome
from shapeguard.probe.protocol.snapshot import Beam, Variable
from shapeguard.returnn.configtext import generated_config
from shapeguard.returnn.reducer.draft import Draft, Place
from shapeguard.returnn.reducer.extract import extracts
from shapeguard.runner.runner import Runner

_MOST_DRAFTS = 600


@dataclass
class Reducer:
    runner: Runner
    case: Case
    change: Change
    stretches: Sequence[tuple[Revision, Revision]]
    """The pairs of revisions between which a draft has to show the change. The first ends at the culprit."""
    folder: Path
    tolerance: Tolerance
    _tried: set[str] = field(default_factory=set)

    def run(self) -> Reduction:
        case, change, culprit = self.case, self.change, self.stretches[0][1]
        sides = self.runner.build([(revision, [case]) for revision in self.stretches[0]], task="export")
        build = next((outcome for side in sides if is_built(outcome := side[case])), None)
        if build is None or build.export is None:
            why = "only a net dict can be reduced" if build else "the config could not be built again"
            return Reduction(case, culprit, None, reason=why)
        opaque: dict[Place, str] = {}
        for part in extracts(Draft.of(build.export, change.layer), {item.name: item for item in build.snapshot.layers}):
            opaque = opaque or part.opaque()
            draft = part.without(list(part.opaque()))
            if self._passing([draft]):
                draft = self._shrink(draft)
                comment = f"Layer {draft.subject!r} changes ({change.kind}) in {culprit.label}, in mode {case.mode}."
                return Reduction(case, culprit, draft.text(comment), len(draft.layers()))
        why = "its network does not show the change without the config's own code"
        if options := [f"{'/'.join(map(str, place[1:] or place))} is {what}" for place, what in opaque.items()]:
            why = f"it needs options that cannot be written out: {', '.join(options)}"
        return Reduction(case, culprit, None, reason=why)

    def _shrink(self, draft: Draft) -> Draft:
        smaller = draft
        for places_of in (Draft.layers, Draft.options):
            places = places_of(smaller)
            removable = [places[index] for index in self._passing([smaller.without([place]) for place in places])]
            smaller = self._drop(smaller, removable)
        return draft if smaller == draft else self._shrink(smaller)

    def _drop(self, draft: Draft, places: list[Place]) -> Draft:
        """Remove layers or options that can each be removed singly: all at once if that works, or else by halves."""
        if places and self._passing([smaller := draft.without(places)]):
            return smaller
        middle = len(places) // 2
        return self._drop(self._drop(draft, places[:middle]), places[middle:]) if middle else draft

    def _passing(self, drafts: Sequence[Draft]) -> list[int]:
        """Return the indices of the drafts that show the change. Once too many have been built, no new one does."""
        cases = {index: case for index, draft in enumerate(drafts) if (case := self._case(draft))}
        for stretch in self.stretches:
            before, after = self.runner.build([(revision, cases.values()) for revision in stretch])
            exact = stretch == self.stretches[0]
            cases = {i: case for i, case in cases.items() if self._shows(drafts[i], before[case], after[case], exact)}
        return list(cases)

    def _shows(self, draft: Draft, before: Outcome, after: Outcome, exact: bool) -> bool:
        """Return whether a draft shows the change. Over a range wider than the culprit, only the kind counts."""
        if not isinstance(before, Build) or not isinstance(after, Build):
            return False
        wanted, changes = self.change, compare(before.snapshot, after.snapshot, self.tolerance)
        found = [item for item in changes if (item.kind, item.level) == (wanted.kind, wanted.level)]
        own = [(_essence(item.old), _essence(item.new)) for item in found if item.layer == item.origin == draft.subject]
        return (_essence(wanted.old), _essence(wanted.new)) in own if exact else bool(found)

    def _case(self, draft: Draft) -> Case | None:
        text = draft.text()
        if text not in self._tried and len(self._tried) >= _MOST_DRAFTS:
            return None
        self._tried.add(text)
        return Case(generated_config(text, self.folder), self.case.mode, values=self.case.values, step=self.case.step)


def _essence(value: object) -> object:
    """Return the part of a change's value that a draft keeps. Names and numbers differ in a draft."""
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
