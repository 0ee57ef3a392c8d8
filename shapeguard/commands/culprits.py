"""From the changes between two revisions to the revisions that made them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from shapeguard.bisect.confirm import confirm
from shapeguard.bisect.evidence import Boundary, Evidence, Sighting
from shapeguard.bisect.guide import Guide
from shapeguard.bisect.scan import scan
from shapeguard.bisect.search import attribute
from shapeguard.commands.session import Session
from shapeguard.compare import Change, Selection
from shapeguard.compare.cases import Comparison
from shapeguard.core.case import Case
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.revisions import Revision, Span, Verdict
from shapeguard.runner import Build


@dataclass(frozen=True)
class Culprit:
    candidates: list[Revision]
    """One revision, or all that may be the culprit where untestable ones hide it. Oldest first."""
    before: Revision
    changes: dict[Case, list[Change]]
    on_good_branch: bool = False
    """GOOD has this revision, and BAD lacks it."""
    commits: dict[Revision, str | None] = field(default_factory=dict)
    """The commit of `before` and of each candidate."""
    verdicts: list[tuple[Verdict, Revision]] = field(default_factory=list)

    @property
    def after(self) -> Revision:
        return self.candidates[-1]

    @property
    def is_exact(self) -> bool:
        return len(self.candidates) == 1


@dataclass(frozen=True)
class Trace:
    culprits: list[Culprit] = field(default_factory=list)
    """Oldest first."""
    flaky: dict[Case, Revision] = field(default_factory=dict)
    unconfirmed: dict[Case, str] = field(default_factory=dict)
    """The cases whose changes have no culprit, each with why."""
    untested: list[Revision] = field(default_factory=list)
    scanned: list[Revision] = field(default_factory=list)
    """For a scan: the revisions that it could not test, and all of them, oldest first."""


def trace(
    session: Session, span: Span, ends: Sequence[Comparison], selection: Selection, *, whole_range: bool = False
) -> Trace:
    """With `whole_range`, build every revision and report each change on the way."""
    history = span.history
    untested: dict[Revision, None] = {}
    unable_at_ends = {
        item.case: {
            name for side in (item.before, item.after) if isinstance(side, Build) for name in _unable(side.snapshot)
        }
        for item in ends
    }

    def look(revision: Revision, cases: Sequence[Case]) -> dict[Case, Snapshot | None]:
        (outcomes,) = session.runner.build_all([(revision, cases)], reusing=True)
        snapshots = {case: item.snapshot if isinstance(item, Build) else None for case, item in outcomes.items()}
        for case, snapshot in snapshots.items():
            # A scan compares neighbours, and would miss a change in a layer that the one between them cannot run.
            if whole_range and snapshot and not _unable(snapshot) <= unable_at_ends.get(case, set()):
                snapshots[case] = None
        if None in snapshots.values():
            untested[revision] = None
        return snapshots

    evidence = Evidence(history, look, selection.tolerance)
    commits = {**history.range([span.bad], span.good), **history.range([span.good], span.bad)} if whole_range else {}
    if whole_range:
        cases = [item.case for item in ends if item.case and item.status != "unfinished"]
        session.runner.build_line(list(map(history.revision, commits)), cases)
        sightings = scan(evidence, commits, cases, selection)
    else:
        targets = {
            item.case: list(filter(selection.counts, item.changes))
            for item in sorted(ends, key=_size)
            if item.case and item.status == "changed"
        }
        sightings = attribute(
            evidence,
            span.good,
            span.bad,
            targets,
            Guide(session.runner, session.sources, history, min(session.limits.jobs, 7)),
        )
    flaky, unconfirmed = confirm(session.runner, history, sightings, selection)
    sound = [item for item in sightings if item.case not in flaky and item.case not in unconfirmed]
    culprits = _culprits(session, span, sound, [item.case for item in ends])
    return Trace(culprits, flaky, unconfirmed, list(untested) * whole_range, list(map(history.revision, commits)))


def _unable(snapshot: Snapshot) -> set[str]:
    return {layer.name for layer in snapshot.layers if layer.not_run and layer.not_run.why in ("fails", "unable")}


def _size(comparison: Comparison) -> int:
    sides = (comparison.before, comparison.after)
    return sum(len(side.snapshot.layers) for side in sides if isinstance(side, Build))


def _culprits(session: Session, span: Span, sightings: list[Sighting], order: list[Case | None]) -> list[Culprit]:
    history = span.history
    groups: dict[tuple[str, ...], list[Sighting]] = defaultdict(list)
    for sighting in sightings:
        groups[sighting.boundary.candidates].append(sighting)
    on_good_branch = history.range([span.bad], span.good)
    position = {node: index for index, node in enumerate([*on_good_branch, *history.range([span.good], span.bad)])}
    rank = {case: index for index, case in enumerate(order)}

    def culprit(boundary: Boundary, group: list[Sighting]) -> Culprit:
        changes: dict[Case, dict[Change, None]] = defaultdict(dict)
        for sighting in sorted(group, key=lambda item: rank[item.case]):
            changes[sighting.case].update(dict.fromkeys(sighting.changes))
        before, *candidates = map(history.revision, (boundary.befores[0], *boundary.candidates))
        return Culprit(
            candidates,
            before,
            {case: list(found) for case, found in changes.items()},
            boundary.after in on_good_branch,
            {revision: session.sources.commit_of(revision) for revision in (before, *candidates)},
            [(verdict, history.revision(node)) for verdict, node in boundary.verdicts],
        )

    ordered = sorted(groups.values(), key=lambda group: position.get(group[0].boundary.after, -1))
    return [culprit(group[0].boundary, group) for group in ordered]
