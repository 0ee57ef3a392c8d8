"""Builds both sides of each boundary again, so that no commit is blamed for a config that is flaky."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from shapeguard.bisect.evidence import TracedChanges
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import BUILTIN, Case
from shapeguard.core.change import Selection
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build
from shapeguard.revisions.history import History
from shapeguard.runner.runner import Runner

# A config that tosses a coin passes with a chance of 1 in 4**repeats, so a quick one is built more often.
_MOST_REPEATS = 5
_FEWEST_REPEATS = 2
_SECONDS = 2.0


def confirm(
    runner: Runner, history: History, traced: Sequence[TracedChanges], selection: Selection
) -> tuple[dict[Case, Revision], dict[Case, str]]:
    """Return the flaky cases with a revision that shows it, and those that could not be rebuilt with the reason."""
    places: dict[Revision, list[Case]] = defaultdict(list)
    for item in traced:
        for node in (*item.boundary.befores, item.boundary.after):
            places[history.revision(node)].append(item.case)
    flaky, unconfirmed = {}, {}
    firsts = runner.build(list(places.items()))
    repeats = [
        {
            dataclasses.replace(case, attempt=attempt + 1): case
            for case, first in outcomes.items()
            if isinstance(first, Build)
            for attempt in range(_repeats(case, first))
        }
        for outcomes in firsts
    ]
    rebuilt = runner.build(list(zip(places, repeats, strict=True)))
    for revision, outcomes, originals, again in zip(places, firsts, repeats, rebuilt, strict=True):
        for repeat, outcome in again.items():
            case = originals[repeat]
            first = outcomes[case]
            assert isinstance(first, Build)
            if not isinstance(outcome, Build):
                unconfirmed[case] = f"could not be confirmed at {revision.label}: {outcome.reason}"
                continue
            changes = compare(first.snapshot, outcome.snapshot, selection.tolerance)
            if any(selection.strict or item.level == "change" for item in changes):
                flaky[case] = revision
    return flaky, unconfirmed


def _repeats(case: Case, first: Build) -> int:
    if case.config.name.startswith(BUILTIN):
        return 1
    return _MOST_REPEATS if first.seconds * _MOST_REPEATS <= _SECONDS else _FEWEST_REPEATS
