"""Takes one config through `fix`: it finds the cases to compare, runs the search and sums up what that has found."""

from collections.abc import Iterator
from dataclasses import replace

from shapeguard.core.case import Case
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Comparison, is_built, is_passed_over
from shapeguard.core.errors import UnfinishedError, UsageError
from shapeguard.core.fix import Fix
from shapeguard.core.revision import Revision
from shapeguard.examine.examiner import Examiner
from shapeguard.fix import switches
from shapeguard.fix.moves import MoveComment
from shapeguard.fix.search import Found, Search
from shapeguard.fix.source import ConfigSource
from shapeguard.fix.trials import Trials, take_inventories
from shapeguard.fix.verdicts import evidence_of
from shapeguard.probe.protocol.messages import Build, Unfinished, subject_of
from shapeguard.runner.runner import Progress, Runner


class Fixer:
    def __init__(self, runner: Runner, examiner: Examiner, progress: Progress, name: str, content: bytes) -> None:
        self._runner, self._examiner, self._progress = runner, examiner, progress
        self._name, self._source = name, ConfigSource(name, content)

    def inventories(self, revision: Revision, cases: list[Case]) -> dict[Case, Build]:
        """Build the config as it is."""
        found = {}
        for case, outcome in take_inventories(self._runner, revision, cases, self._source.marked).items():
            if isinstance(outcome, Unfinished):
                raise UnfinishedError(f"{case.label} could not be built at {revision.label}: {outcome.reason}")
            found[case] = outcome
        return found

    def fix(
        self, cases: list[Case], base: Revision, revision: Revision, version: int | str | None, selection: Selection
    ) -> Fix:
        modes = {case: build for case, build in self.inventories(base, cases).items() if not is_passed_over(build)}
        own = [case for case, build in modes.items() if is_built(build)]
        if not own:
            reason = next((build.snapshot.failure for build in modes.values()), "it defines no network")
            raise UnfinishedError(
                f"{self._name} does not build at {base.label}, so it has no model there to keep: {reason}. "
                "If it was trained with another revision, give that as --base."
            )
        now = list(self.inventories(revision, own).values())
        text, wanted = self._source.file(self._source.text), _wanted_version(version, revision, now)
        start = Fix(self._name, base, revision, text, text, wanted_version=wanted)
        every = modes | self.inventories(base, list(_further_cases(modes, own)))
        originals = {case: build for case, build in every.items() if is_built(build)}
        trials = Trials(self._runner, self._examiner, (base, revision), selection, self._source, originals, own)
        found = Search(trials, self._progress).run(wanted)
        unbuilt = [
            f"{case.mode_with_epoch} (it does not build at {base.label}: {build.snapshot.failure})"
            for case, build in every.items()
            if case not in originals
        ]
        edits, move = found.kept.edits, MoveComment(base.lasting_name, revision.lasting_name, found.kept.passes)
        # What a raised version and its edits do at the old revision may show only in the values.
        is_moved = edits and base != revision and (found.version != found.since or not trials.holds_at_base(edits))
        text = self._source.file(found.kept.text, comment=str(move) if is_moved else "")
        omitted = [*unbuilt, *([] if own[0].optional else ["other modes (only those that were asked for were built)"])]
        return _result(replace(start, text=text, not_exercised=omitted), found, list(originals))


def _wanted_version(given: int | str | None, revision: Revision, builds: list[Build]) -> int | None:
    if given is None:
        return None
    newest = evidence_of([*builds]).newest_version
    if not newest:
        raise UsageError(f"{revision.label} does not list its behavior versions. Give a later revision.")
    wanted = newest if given == "latest" else int(given)
    own = max((build.behavior_versions[0] for build in builds if build.behavior_versions), default=0)
    if wanted > newest:
        raise UsageError(f"--behavior-version is {wanted}, and the newest that {revision.label} knows is {newest}.")
    if wanted < own:
        raise UsageError(f"--behavior-version is {wanted}, and the config has {own} already. fix does not lower it.")
    return wanted


def _further_cases(modes: dict[Case, Build], own: list[Case]) -> Iterator[Case]:
    """Yield the cases that `diff` leaves out by default: a net dict in mode eval, and the networks of other epochs."""
    first = min(own, key=lambda case: case.mode != "train")
    if modes[first].loader == "netdict":
        plain = replace(first.as_required(), checkpoint=None, inputs=None)
        yield from [replace(plain, mode="eval")] if first.optional else ()
        for inventory in evidence_of([modes[first]]).inventories:
            yield from (replace(plain, config=replace(plain.config, epoch=epoch)) for epoch in inventory.stages)


def _result(start: Fix, found: Found, cases: list[Case]) -> Fix:
    kept, runs = found.kept, found.kept.runs or []
    ran = {replace(item.case, values=None) for item in runs if item.case}
    blocking = found.version + 1 if found.blocked and found.version is not None else None
    # All stages have been compared, though each build says that it is only one.
    omitted = [phrase for item in runs for phrase in item.not_exercised if not _is_about_stages(phrase, item)]
    omitted += switches.not_observed(start.original, found.since or 0, found.version or 0)
    return replace(
        start,
        edits=kept.edits,
        behavior_version=found.version,
        comparisons=runs,
        structure_only=[case for case in cases if replace(case, values=None) not in ran],
        remaining=(found.blocked or kept).remaining,
        blocking_version=blocking,
        advice=switches.NO_SWITCH.get(blocking or 0),
        elsewhere=found.elsewhere,
        not_exercised=[*start.not_exercised, *dict.fromkeys(omitted)],
    )


def _is_about_stages(phrase: str, item: Comparison) -> bool:
    return subject_of(phrase) == "other epochs" and isinstance(item.after, Build) and item.after.loader == "netdict"
