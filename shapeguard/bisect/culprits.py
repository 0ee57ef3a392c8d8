"""Runs a whole search: finds the boundaries, confirms them, and groups the changes by the revision that made them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from shapeguard.bisect.confirm import MisledError, confirm
from shapeguard.bisect.dependencies import with_dependencies
from shapeguard.bisect.evidence import Boundary, Evidence, TracedChanges
from shapeguard.bisect.finer import FinerSearch
from shapeguard.bisect.guide import Guide
from shapeguard.bisect.scan import scan
from shapeguard.bisect.search import search
from shapeguard.bisect.timeline import Timeline
from shapeguard.bisect.verdicts import as_diff_sees_them, compare_nodes
from shapeguard.core.case import Case
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Comparison, Culprit, SearchResult, is_built, layers_of
from shapeguard.core.revision import Revision
from shapeguard.examine.examiner import Examiner
from shapeguard.probe.protocol.messages import Build, Outcome
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.revisions.history import Node
from shapeguard.revisions.resolver import Resolver, Span
from shapeguard.revisions.sources import AnyResolver
from shapeguard.runner.runner import Runner


def find_culprits(
    runner: Runner,
    resolver: AnyResolver,
    examiner: Examiner,
    span: Span,
    ends: Sequence[Comparison],
    selection: Selection,
    scans: bool = False,
) -> SearchResult:
    """Trace the changes between the `ends`. With `scans`, build every revision and report each change on the way."""
    history, by_case = span.history, {item.case: item for item in ends if item.case}
    untested: dict[Revision, str] = {}

    def get_snapshots(revision: Revision, cases: Sequence[Case]) -> dict[Case, Snapshot | None]:
        snapshots: dict[Case, Snapshot | None] = dict.fromkeys(cases)
        for case, outcome in runner.build([(revision, cases)], reusing=True)[0].items():
            # A scan compares neighbours, and would miss a change in a layer that the one between them cannot run.
            end = by_case[replace(case, seeds=())]
            hides_layers = scans and _not_running(outcome) - _not_running(end.before, end.after)
            if isinstance(outcome, Build) and not hides_layers:
                snapshots[case] = outcome.snapshot
            elif scans:
                untested[revision] = ""
            if revision.release and not is_built(outcome) and is_built(end.before) and is_built(end.after):
                untested[revision] = outcome.reason if not isinstance(outcome, Build) else str(outcome.snapshot.failure)
        return snapshots

    evidence = Evidence(history, get_snapshots, selection.tolerance)
    commits = history.range([span.bad], span.good) | history.range([span.good], span.bad) if scans else {}
    scanned = history.revisions(commits) if scans else []
    guide = Guide(runner, resolver.workspace.repository if isinstance(resolver, Resolver) else None, history)
    # Small cases come first: they are quick to bisect, and their culprits often serve the others.
    sizes = {case: len(layers_of(item.before)) + len(layers_of(item.after)) for case, item in by_case.items()}
    changed = sorted((case for case in by_case if by_case[case].status == "changed"), key=sizes.__getitem__)
    targets = {
        case: _targets(by_case[case], evidence.changes(case, span.good, span.bad), selection) for case in changed
    }
    if scans:
        cases = [case for case, item in by_case.items() if item.status != "unfinished"]
        runner.build_line([history.revision(span.good), *scanned], cases)
        traced = scan(evidence, commits, cases, selection)
        # Neighbours do not show a drift.
        targets = {case: _unseen(evidence, case, changes, traced) for case, changes in targets.items()}
        traced += (item for item in search(evidence, span.good, span.bad, targets) if item.boundary.is_drift)
    else:
        traced = search(evidence, span.good, span.bad, targets, guide)
    finer = FinerSearch(next(iter(resolver.workspaces.values())), evidence, guide, span)
    traced = [found for item in traced for found in finer.narrowed(item, selection)]
    try:
        flaky, unconfirmed = confirm(runner, history, traced, selection)
    except MisledError:
        runner.stop_reusing()
        return find_culprits(runner, resolver, examiner, span, ends, selection, scans)
    confirmed = [item for item in traced if item.case not in flaky and item.case not in unconfirmed]
    counted = as_diff_sees_them(runner, examiner, evidence, confirmed, selection)
    settled = {*(item.case for item in counted), *flaky, *unconfirmed}
    for case in (case for case in changed if case not in settled):
        end, nodes = by_case[case], tuple(history.range([span.good], span.bad))
        if len(nodes) > 1 and any(change.distance is not None for change in end.changes):
            # No step counts by itself, so the numbers differ through all of them together.
            counted.append(
                TracedChanges(Boundary((span.good,), nodes, is_drift=True), case, tuple(end.changes), end.impact)
            )
        else:
            unconfirmed[case] = "differs between the ends, and no tested revision differs so from the one before it"
    # The mixes that are tried for dependencies are no revisions of the search.
    reasons = {**untested, **dict.fromkeys(finer.yanked, "it is yanked")}
    culprits = [
        (boundary, with_dependencies(finer.with_releases(culprit), evidence, runner.overlays))
        for boundary, culprit in _culprits(resolver, span, counted, list(by_case), finer)
    ]

    def inspect(case: Case, before: Node, after: Node) -> list[Change]:
        every_change = Selection(tolerance=selection.tolerance)
        return compare_nodes(runner, examiner, history, [(case, before, after)], every_change)[0].changes

    timeline = Timeline(evidence, span.good, commits, culprits, selection, inspect)
    with_undoings = timeline.with_undoings(lambda node: finer.place_of(node)[0])
    affected = [item for item in map(history.revision, timeline.affected()) if item not in reasons]
    known = {revision: reason for revision, reason in reasons.items() if reason}
    return SearchResult(with_undoings, flaky, unconfirmed, list(reasons), scanned, known, affected)


def _targets(ends: Comparison, seen: list[Change], selection: Selection) -> list[Change]:
    """Return the changes to search for. A cause that is not `seen` in the snapshots is found through its effects."""
    keys, counted = {change.key for change in seen}, list(filter(selection.counts, ends.changes))
    hidden = {change.origin for change in counted if change.key not in keys}
    return [
        change
        for change in ends.changes
        if change.key in keys and (selection.counts(change) or change.origin in hidden)
    ]


def _unseen(evidence: Evidence, case: Case, targets: list[Change], traced: list[TracedChanges]) -> list[Change]:
    """Return the causes in numbers among the `targets` that are not among the `traced`."""
    found = [change for item in traced if item.case == case for change in item.changes]
    causes = (change for change in targets if change.distance is not None and not change.caused_by)
    return [cause for cause in causes if not any(evidence.has_key(case, cause.key, change) for change in found)]


def _not_running(*outcomes: Outcome | None) -> set[str]:
    layers = (layer for outcome in outcomes for layer in layers_of(outcome))
    return {layer.name for layer in layers if layer.not_run and not layer.not_run.is_harmless}


def _culprits(
    resolver: AnyResolver, span: Span, traced: list[TracedChanges], order: list[Case], finer: FinerSearch
) -> list[tuple[Boundary, Culprit]]:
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
            {revision: resolver.commit_of(revision) for revision in (before, *candidates)},
            [(verdict, history.revision(node)) for verdict, node in boundary.verdicts],
            {item.case: item.impact for item in group},
            boundary.is_drift,
        )

    def place(group: list[TracedChanges]) -> tuple[int, int]:
        node, index = finer.place_of(group[0].boundary.after)
        return position.get(node, -1), index

    ordered = sorted(groups.values(), key=place)
    return [(group[0].boundary, culprit(group[0].boundary, group)) for group in ordered]
