"""From the changes between two revisions to the revisions that made them."""

from collections import defaultdict
from collections.abc import Sequence

from shapeguard.bisect.confirm import confirm
from shapeguard.bisect.evidence import Boundary, Evidence, TracedChanges
from shapeguard.bisect.guide import Guide
from shapeguard.bisect.scan import scan
from shapeguard.bisect.search import search
from shapeguard.commands.session import Session
from shapeguard.core.case import Case
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Comparison, Culprit, SearchResult
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.revisions.resolver import Span


def trace(
    session: Session, span: Span, ends: Sequence[Comparison], selection: Selection, *, whole_range: bool = False
) -> SearchResult:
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
        (outcomes,) = session.runner.build([(revision, cases)], reusing=True)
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
        traced = scan(evidence, commits, cases, selection)
    else:
        targets = {
            item.case: list(filter(selection.counts, item.changes))
            for item in sorted(ends, key=_size)
            if item.case and item.status == "changed"
        }
        traced = search(
            evidence,
            span.good,
            span.bad,
            targets,
            Guide(session.runner, session.resolver, history, min(session.limits.jobs, 7)),
        )
    flaky, unconfirmed = confirm(session.runner, history, traced, selection)
    sound = [item for item in traced if item.case not in flaky and item.case not in unconfirmed]
    culprits = _culprits(session, span, sound, [item.case for item in ends])
    return SearchResult(
        culprits, flaky, unconfirmed, list(untested) * whole_range, list(map(history.revision, commits))
    )


def _unable(snapshot: Snapshot) -> set[str]:
    return {layer.name for layer in snapshot.layers if layer.not_run and layer.not_run.why in ("fails", "unable")}


def _size(comparison: Comparison) -> int:
    sides = (comparison.before, comparison.after)
    return sum(len(side.snapshot.layers) for side in sides if isinstance(side, Build))


def _culprits(session: Session, span: Span, traced: list[TracedChanges], order: list[Case | None]) -> list[Culprit]:
    history = span.history
    groups: dict[tuple[str, ...], list[TracedChanges]] = defaultdict(list)
    for item in traced:
        groups[item.boundary.candidates].append(item)
    on_good_branch = history.range([span.bad], span.good)
    position = {node: index for index, node in enumerate([*on_good_branch, *history.range([span.good], span.bad)])}
    rank = {case: index for index, case in enumerate(order)}

    def culprit(boundary: Boundary, group: list[TracedChanges]) -> Culprit:
        changes: dict[Case, dict[Change, None]] = defaultdict(dict)
        for item in sorted(group, key=lambda item: rank[item.case]):
            changes[item.case].update(dict.fromkeys(item.changes))
        before, *candidates = map(history.revision, (boundary.befores[0], *boundary.candidates))
        return Culprit(
            candidates,
            before,
            {case: list(found) for case, found in changes.items()},
            boundary.after in on_good_branch,
            {revision: session.resolver.commit_of(revision) for revision in (before, *candidates)},
            [(verdict, history.revision(node)) for verdict, node in boundary.verdicts],
        )

    ordered = sorted(groups.values(), key=lambda group: position.get(group[0].boundary.after, -1))
    return [culprit(group[0].boundary, group) for group in ordered]
