"""Builds drafts of a config at the new revision, and compares them with the original at the old one.

Each mode and each stage of pretraining is compared in its structure. The config's own modes are also run with values.
A further case is run only if it has something that those lack, since stages mostly differ in their sizes alone.
"""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from shapeguard.compare.cases import compare_case
from shapeguard.compare.rounding import may_be_rounding
from shapeguard.core.case import Case
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Comparison, is_built
from shapeguard.core.edits import Edits, OptionEdit
from shapeguard.core.revision import Revision
from shapeguard.examine.examiner import Examiner, Side
from shapeguard.fix.drafts import Drafter
from shapeguard.fix.source import ConfigSource
from shapeguard.fix.switches import OPTIMIZER_FLAGS
from shapeguard.fix.verdicts import DraftVerdict, evidence_of, may_have_impact
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.runner.runner import Runner

_CHOOSE_CODE = "class", "unit", "loss", "eval", "activation", "kind", "mode"
"""The options that decide which code a layer runs."""


def take_inventories(
    runner: Runner, revision: Revision, cases: Iterable[Case], text: str
) -> dict[Case, Build | Unfinished]:
    """Build the structure of each case, with a text in the place of its config."""
    drafts = {
        case: replace(case, config=replace(case.config, draft=text), values=False, checkpoint=None, inputs=None)
        for case in cases
    }
    (built,) = runner.require([(revision, drafts.values())], task="inventory")
    return {case: built[draft] for case, draft in drafts.items()}


class Trials:
    def __init__(
        self,
        runner: Runner,
        examiner: Examiner,
        revisions: tuple[Revision, Revision],
        selection: Selection,
        source: ConfigSource,
        originals: dict[Case, Build],
        own_modes: Sequence[Case],
    ) -> None:
        """`originals` are the inventories of the marked text at the old revision."""
        self._runner, self._examiner, self._selection = runner, examiner, selection
        self._base, self._revision = revisions
        self._originals, self._own_modes, self._marked = originals, own_modes, source.marked
        self.original = evidence_of(list(originals.values()))
        self.drafter = Drafter(source, self.original)

    def only(self, case: Case) -> "Trials":
        """Return trials of one case, with which a proposal is turned down sooner."""
        narrowed = copy.copy(self)
        narrowed._originals = {
            own: build for own, build in self._originals.items() if replace(own, values=case.values) == case
        }
        narrowed._own_modes = list(narrowed._originals)
        return narrowed

    def structure(self, edits: Edits) -> DraftVerdict:
        """Compare without values."""
        verdict = self._structure(edits)
        return self.structure(edits) if self.drafter.moves_overwritten(edits, verdict.evidence) else verdict

    def _structure(self, edits: Edits) -> DraftVerdict:
        text = self.drafter.text(edits)
        built = take_inventories(self._runner, self._revision, self._originals, text if edits else self._marked)
        line_of = self.drafter.original_lines(edits)
        structures = [
            compare_case(replace(case, values=False), old, _with_lines(built[case], line_of), Selection())
            for case, old in self._originals.items()
        ]
        return DraftVerdict(edits, text, structures)

    def verify(self, edits: Edits) -> DraftVerdict:
        """Compare with values, unless the structure has failed already. It is as strict as against a golden."""
        verdict = self.structure(edits)
        if verdict.failing:
            return verdict
        pairs = self._run(verdict)
        runs = self._compare([(old.snapshot if is_built(old.outcome) else old, new) for old, new in pairs])
        causes = [change for item in filter(may_have_impact, runs) for change in item.changes if not change.caused_by]
        is_doubtful = any(map(may_be_rounding, causes))
        return replace(verdict, runs=self._compare(pairs) if is_doubtful else runs)

    def examine(self, edits: Edits) -> DraftVerdict:
        """Compare as `diff --impact` does, which judges each layer on the inputs that it had."""
        verdict = self.structure(edits)
        if not all(is_built(item.after) for item in verdict.structures):
            return verdict
        return replace(verdict, runs=self._compare(self._run(verdict)))

    def holds_at_base(self, edits: Edits) -> bool:
        """Return whether the edits leave the structure at the old revision as it is."""
        at_base = copy.copy(self)
        at_base._revision = self._base
        at_base._originals = {case: self._originals[case] for case in self._own_modes}
        return all(item.status == "same" for item in at_base._structure(edits).structures)

    def _compare(self, pairs: Sequence[tuple[Side | Snapshot, Side]]) -> list[Comparison]:
        found = self._examiner.compare(pairs, self._selection, needs_package=self._base != self._revision)
        return [replace(item, case=item.case and _without_draft(item.case)) for item in found]

    def _run(self, verdict: DraftVerdict) -> list[tuple[Side, Side]]:
        text = verdict.text if verdict.edits else None
        olds = [replace(case, values=True) for case in self._cases_to_run(verdict)]
        news = [replace(case, config=replace(case.config, draft=text)) for case in olds]
        before, after = self._runner.require([(self._base, olds), (self._revision, news)])
        return [
            (Side(self._base, old, before[old]), Side(self._revision, new, after[new]))
            for old, new in zip(olds, news, strict=True)
        ]

    def _cases_to_run(self, verdict: DraftVerdict) -> Iterator[Case]:
        covered: set[Hashable] = set()
        for case, item in zip(self._originals, verdict.structures, strict=True):
            features = set(_features(item, verdict.edits))
            if case in self._own_modes or not features <= covered:
                covered |= features
                yield case


def _with_lines(outcome: Build | Unfinished, line_of: Callable[[int], int]) -> Build | Unfinished:
    """Return a draft's build with the lines of the original."""
    if isinstance(outcome, Unfinished) or not outcome.inventory:
        return outcome
    calls = [
        call._replace(line=line_of(call.line)) if call.is_from_config else call for call in outcome.inventory.calls
    ]
    return replace(
        outcome, line=outcome.line and line_of(outcome.line), inventory=replace(outcome.inventory, calls=calls)
    )


def _without_draft(case: Case) -> Case:
    return replace(case, config=replace(case.config, draft=None))


def _features(item: Comparison, edits: Edits) -> Iterator[Hashable]:
    """Yield what only a run can judge in a case: its changes of structure, and its layers' sorts, options and edits."""
    yield from (change.key for change in item.changes if change.level == "change")
    edited = [edit for edit in edits if isinstance(edit, OptionEdit)]
    for inventory in evidence_of([item.before]).inventories:
        yield tuple(map(inventory.settings.get, ("optimizer", *OPTIMIZER_FLAGS)))
        for layer in (layer for layer in inventory.layers if layer.is_constructed):
            own = frozenset((edit.keys, edit.old, edit.new) for edit in edited if edit.path == layer.path)
            yield own, *map(layer.options.get, _CHOOSE_CODE)
            yield from ((layer.options["class"], option) for option in layer.options)
