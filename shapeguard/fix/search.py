"""Searches for the edits that give the old model back: first on the new revision, and then version by version."""

import bisect
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeGuard

from shapeguard.core.edits import ArgumentEdit, Edit, Edits, SettingEdit, combined
from shapeguard.core.errors import UnfinishedError
from shapeguard.fix import switches
from shapeguard.fix.evidence import Evidence
from shapeguard.fix.proposals import Proposal, changed_arguments, proposals
from shapeguard.fix.trials import Trials
from shapeguard.fix.verdicts import DraftVerdict
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.runner.runner import Progress

_MOST_PROPOSALS = 16
"""How many are tried in a row without progress."""


class Found(NamedTuple):
    kept: DraftVerdict
    """That of the edits which are verified."""
    since: int | None
    version: int | None
    """The behaviour version without and with them, if the config builds."""
    blocked: DraftVerdict | None = None
    """That of the best attempt at the next version."""
    elsewhere: tuple[ArgumentEdit, ...] = ()
    """The edits that might mend what remains, and belong in other code than the config."""


class _Accepted(NamedTuple):
    edits: Edits
    layers: Collection[str | None]
    """Those whose values a run still has to confirm."""


def version_of(verdict: DraftVerdict) -> int | None:
    builds = (item.after for item in verdict.structures if isinstance(item.after, Build))
    return next((build.behavior_versions[0] for build in builds if build.behavior_versions), None)


class Search:
    def __init__(self, trials: Trials, progress: Progress) -> None:
        self._trials, self._progress = trials, progress

    def run(self, wanted: int | None) -> Found:
        start = _finished(self._trials.structure(()))
        # Mostly the table is all that it takes, and then one run verifies the revision and the version together.
        if wanted and not start.failing and (own := version_of(start)) is not None and own < wanted:
            verdict = _finished(self._trials.verify(self._raised((), own, wanted)))
            if verdict.passes:
                return Found(verdict, own, version_of(verdict))
        verdict, accepted = self._mend((), self._trials.original)
        verdict = verdict if verdict.passes else self._verified_part(accepted)
        own = version_of(verdict)
        if verdict.passes and wanted and own is not None:
            return self._walk(verdict, own, wanted)
        return Found(verdict, own, own, elsewhere=() if verdict.passes else self._elsewhere())

    def _walk(self, verdict: DraftVerdict, own: int, wanted: int) -> Found:
        version = own
        while version < wanted:
            edits, since = verdict.edits, version
            version = self._last_passing(edits, since, wanted)
            verdict = self._trials.verify(self._raised(edits, since, version))
            if version < wanted:
                attempt, _ = self._mend(self._raised(edits, since, version + 1), verdict.evidence)
                if not attempt.passes:
                    table = switches.edits_for(verdict.evidence, version, version + 1)
                    elsewhere = tuple(edit for edit in dict.fromkeys(table) if self._is_elsewhere(edit))
                    return Found(verdict, own, version, self._examined(attempt.edits), elsewhere)
                verdict, version = attempt, version + 1
        return Found(verdict, own, version_of(verdict))

    def _last_passing(self, edits: Edits, since: int, until: int) -> int:
        """Return a version that the table's edits reach, while they do not reach the next one."""

        def last(until: int, judge: Callable[[Edits], DraftVerdict]) -> int:
            def fails(version: int) -> bool:
                return bool(_finished(judge(self._raised(edits, since, version))).failing)

            if until == since or not fails(until):
                return until
            # A run may take minutes, so the version that the changes point to is tried first.
            guess = switches.likely_version(judge(self._raised(edits, since, until)).failing)
            if guess and since < guess <= until and fails(guess) and not fails(guess - 1):
                return guess - 1
            return since + bisect.bisect_left(range(since + 1, until), True, key=fails)

        return last(last(until, self._trials.structure), self._trials.verify)

    def _raised(self, edits: Edits, since: int, until: int) -> Edits:
        """Add the table's edits and the new version to edits with which the config has the version `since`."""
        if since == until:
            return edits
        edits = self._with_table(edits, since, until)
        return combined(edits, [SettingEdit("behavior_version", repr(until))])

    def _with_table(self, edits: Edits, since: int, until: int) -> Edits:
        for prepares in (True, False):
            found = switches.edits_for(self._trials.structure(edits).evidence, since, until, prepares=prepares)
            edits = combined(edits, filter(self._trials.drafter.can_write, found))
        return edits

    def _mend(self, edits: Edits, before: Evidence) -> tuple[DraftVerdict, list[_Accepted]]:
        """Try proposals, and keep each with which less differs. Return the last verdict, and those that were kept.

        `before` is from the last builds that have given the old model.
        """
        verdict, accepted = _finished(self._trials.verify(edits)), list[_Accepted]()
        tried: set[Edits] = set()
        while not verdict.passes:
            new = (item for item in self._proposals(before, verdict) if item.edits not in tried)
            for proposal in itertools.islice(new, _MOST_PROPOSALS):
                tried.add(proposal.edits)
                if self._helps(proposal, verdict):
                    earlier, verdict = verdict, self._trials.verify(combined(verdict.edits, proposal.edits))
                    layers = {proposal.layer} if proposal.layer else verdict.structures_mended_since(earlier)
                    accepted.append(_Accepted(proposal.edits, layers))
                    break
            else:
                break
        return verdict, accepted

    def _helps(self, proposal: Proposal, verdict: DraftVerdict) -> bool:
        """Try a proposal, in the order of what that costs."""
        self._progress.note(f"trying {proposal.edits[0]}")
        before, after = verdict.edits, combined(verdict.edits, proposal.edits)
        one_case = self._trials.only(next(item.case for item in verdict.failing if item.case))
        now, then = one_case.structure(after), one_case.structure(before)
        # A setting may act on the optimizer, which only a run builds.
        if (proposal.layer and now.has_graph_of(then)) or now.changes_more_variables_than(then):
            return False
        return all(
            trials.verify(after).improves_on(trials.verify(before), proposal) for trials in (one_case, self._trials)
        )

    def _proposals(self, before: Evidence, verdict: DraftVerdict) -> Iterator[Proposal]:
        drafter = self._trials.drafter
        known, asked = before.newest_version, before.settings.get("behavior_version", "")
        if asked.isdigit() and int(asked) > known:
            # The old revision has run the config as of the last version that it knew.
            found = switches.edits_for(verdict.evidence, known, int(asked))
            yield from [Proposal(edits)] if (edits := tuple(filter(drafter.can_write, found))) else ()
        for proposal in proposals(verdict.suspects, before, verdict.evidence):
            if all(map(drafter.can_write, proposal.edits)):
                yield proposal

    def _verified_part(self, accepted: list[_Accepted]) -> DraftVerdict:
        """Return the verdict on those of the proposals whose layers a run shows to be as they were."""
        edits: Edits = ()
        for proposal in accepted:
            edits = combined(edits, proposal.edits)
        verdict = self._examined(edits)
        kept = [
            item for item in accepted if verdict.runs is not None and not any(map(verdict.has_cause_in, item.layers))
        ]
        return verdict if len(kept) == len(accepted) else self._verified_part(kept)

    def _examined(self, edits: Edits) -> DraftVerdict:
        """Return the verdict on edits that have failed, with the causes that a closer look finds."""
        verdict = _finished(self._trials.examine(edits))
        return verdict if verdict.failing else self._trials.verify(edits)

    def _elsewhere(self) -> tuple[ArgumentEdit, ...]:
        found = changed_arguments(self._trials.original, self._trials.structure(()).evidence)
        reason = "its default has changed"
        return tuple(replace(edit, reason=reason) for edit in found if self._is_elsewhere(edit))

    def _is_elsewhere(self, edit: Edit) -> TypeGuard[ArgumentEdit]:
        return isinstance(edit, ArgumentEdit) and not self._trials.drafter.can_write(edit)


def _finished(verdict: DraftVerdict) -> DraftVerdict:
    """Raise if shapeguard or the machine has failed, as that says nothing about the edits."""
    for item in (*verdict.structures, *(verdict.runs or ())):
        for side in (item.before, item.after):
            if isinstance(side, Unfinished):
                raise UnfinishedError(f"{item.label} could not be built: {side.reason}")
    return verdict
