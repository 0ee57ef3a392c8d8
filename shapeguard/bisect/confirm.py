"""Builds both sides of each boundary again, so that no commit is blamed for a flaky config or a reused snapshot."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from shapeguard.bisect.evidence import TracedChanges
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import BUILTIN, Case
from shapeguard.core.change import Selection
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build
from shapeguard.revisions.history import History
from shapeguard.runner.runner import Runner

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
    places: dict[Revision, list[Case]] = defaultdict(list)
    for item in traced:
        for node in (*item.boundary.befores, item.boundary.after):
            places[history.revision(node)].append(item.case)
    # For each revision: the repeats to build, each with what the search saw.
    repeats: dict[Revision, dict[Case, Build]] = defaultdict(dict)
    for revision, outcomes in zip(places, runner.build(list(places.items()), reusing=True), strict=True):
        for case, first in outcomes.items():
            if isinstance(first, Build):
                repeats[revision] |= {replace(case, attempt=index + 1): first for index in range(_repeats(case, first))}
    flaky, unconfirmed = {}, {}
    for revision, outcomes in zip(repeats, runner.build(list(repeats.items())), strict=True):
        for repeat, outcome in outcomes.items():
            case, first = replace(repeat, attempt=0), repeats[revision][repeat]
            if not isinstance(outcome, Build):
                unconfirmed[case] = f"could not be confirmed at {revision.label}: {outcome.reason}"
                continue
            changes = compare(first.snapshot, outcome.snapshot, selection.tolerance)
            if changes and runner.is_reused(revision, case):
                raise MisledError
            if any(selection.strict or item.level == "change" for item in changes):
                flaky[case] = revision
    return flaky, unconfirmed


def _repeats(case: Case, first: Build) -> int:
    if case.config.name.startswith(BUILTIN):
        return 1
    return _MOST_REPEATS if first.seconds * _MOST_REPEATS <= _SECONDS else _FEWEST_REPEATS
