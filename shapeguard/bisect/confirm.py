"""Builds both sides of each boundary again, so that no commit is blamed for a flaky config or a reused snapshot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from shapeguard.bisect.evidence import TracedChanges
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import BUILTIN, Case
from shapeguard.core.change import Selection
from shapeguard.core.comparison import layers_of
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build, Outcome
from shapeguard.probe.protocol.snapshot import Layer
from shapeguard.revisions.history import History
from shapeguard.runner.runner import CaseAt, Runner

# A config that picks one of two networks at random is missed once in 4**repeats, so a quick one is built more often.
_MOST_REPEATS = 5
_FEWEST_REPEATS = 2
_SECONDS = 2.0


class MisledError(Exception):
    """A snapshot that the search took over from another commit is not what a build gives."""


def confirm(
    runner: Runner, history: History, traced: Sequence[TracedChanges], selection: Selection
) -> tuple[dict[Case, Revision], dict[Case, str]]:
    """Return the flaky cases with a revision that shows it, and those that could not be rebuilt with the reason."""
    causes: dict[Revision, dict[Case, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for item in traced:
        for node in (*item.boundary.befores, item.boundary.after):
            causes[history.revision(node)][item.case].update(change.origin for change in item.changes)
    seen = {
        (revision, case): outcome
        for revision, outcomes in zip(causes, runner.build(list(causes.items()), reusing=True), strict=True)
        for case, outcome in outcomes.items()
        if isinstance(outcome, Build)
    }
    reused = {side for side in seen if runner.is_reused(*side)}
    settled = _repeated_up_to_causes(runner, {side: (seen[side], causes[side[0]][side[1]]) for side in seen})
    repeats: dict[Revision, list[Case]] = defaultdict(list)
    for side, first in seen.items():
        count = 0 if side in settled else _repeats(side[1], first)
        # The first attempt of a reused snapshot has yet to be made, on the whole case.
        attempts = range(max(count, 1)) if side in reused else range(1, count + 1)
        repeats[side[0]] += (replace(side[1], attempt=attempt) for attempt in attempts)
    flaky, unconfirmed = {}, {}
    for revision, outcomes in zip(repeats, runner.build(list(repeats.items())), strict=True):
        for repeat, outcome in outcomes.items():
            case = replace(repeat, attempt=0)
            if not isinstance(outcome, Build):
                unconfirmed[case] = f"could not be confirmed at {revision.label}: {outcome.reason}"
                continue
            changes = compare(seen[revision, case].snapshot, outcome.snapshot, selection.tolerance)
            if changes and (revision, case) in reused:
                raise MisledError
            if any(selection.strict or item.level == "change" for item in changes):
                flaky[case] = revision
    return flaky, unconfirmed


def _repeated_up_to_causes(runner: Runner, sides: Mapping[CaseAt, tuple[Build, Set[str | None]]]) -> set[CaseAt]:
    """Build large net dicts again only as far as their causes. Return those in which these come out as before."""
    repeats: dict[CaseAt, list[Case]] = {}
    for (revision, case), (first, causes) in sides.items():
        is_large = first.loader == "netdict" and not case.values and _repeats(case, first) == _FEWEST_REPEATS
        if is_large and causes <= {layer.name for layer in first.snapshot.layers}:
            partial = replace(case, up_to=tuple(sorted({str(name).partition("/")[0] for name in causes})))
            repeats[revision, case] = [replace(partial, attempt=index + 1) for index in range(_FEWEST_REPEATS)]

    def causes_in(outcome: Outcome, side: CaseAt) -> set[Layer]:
        return {layer for layer in layers_of(outcome) if layer.name in sides[side][1]}

    built = runner.build([(revision, cases) for (revision, _), cases in repeats.items()])
    return {
        side
        for side, outcomes in zip(repeats, built, strict=True)
        if all(causes_in(outcome, side) == causes_in(sides[side][0], side) for outcome in outcomes.values())
    }


def _repeats(case: Case, first: Build) -> int:
    if case.config.name.startswith(BUILTIN):
        return 1
    return _MOST_REPEATS if first.seconds * _MOST_REPEATS <= _SECONDS else _FEWEST_REPEATS
