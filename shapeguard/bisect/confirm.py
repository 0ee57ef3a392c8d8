"""Builds both sides of each boundary again, so that nothing is blamed for a config that is flaky."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from shapeguard.bisect.evidence import Sighting
from shapeguard.compare import Selection, compare
from shapeguard.core.case import BUILTIN, Case
from shapeguard.revisions import History, Revision
from shapeguard.runner import Build, Runner

# A config that tosses a coin passes with a chance of 1 in 4**repeats, so a quick one is built more often.
_MOST_REPEATS = 5
_FEWEST_REPEATS = 2
_SECONDS = 2.0


def confirm(
    runner: Runner, history: History, sightings: Sequence[Sighting], selection: Selection
) -> tuple[dict[Case, Revision], dict[Case, str]]:
    """The flaky cases, each with a revision that shows it, and the cases that could not be built again, with why."""
    places: dict[Revision, list[Case]] = defaultdict(list)
    for sighting in sightings:
        for node in (*sighting.boundary.befores, sighting.boundary.after):
            places[history.revision(node)].append(sighting.case)
    flaky, unconfirmed = {}, {}
    firsts = runner.build_all(list(places.items()))
    repeats = [
        {
            dataclasses.replace(case, attempt=attempt + 1): case
            for case, first in outcomes.items()
            if isinstance(first, Build)
            for attempt in range(_repeats(case, first))
        }
        for outcomes in firsts
    ]
    agains = runner.build_all(list(zip(places, repeats, strict=True)))
    for revision, outcomes, originals, again in zip(places, firsts, repeats, agains, strict=True):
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
