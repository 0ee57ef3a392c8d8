"""Compares every commit of a range with its nearest tested ancestors, which also finds changes that were undone."""

from collections.abc import Iterator, Sequence

from shapeguard.bisect.evidence import Boundary, Evidence, TracedChanges
from shapeguard.core.case import Case
from shapeguard.core.change import Selection
from shapeguard.revisions.history import Node


def scan(
    evidence: Evidence, commits: dict[Node, list[Node]], cases: Sequence[Case], selection: Selection
) -> list[TracedChanges]:
    """Return the changes at each of the `commits`, which are given oldest first, each with its parents."""
    for node in commits:
        evidence.snapshots(node, cases)
    # A commit at which a case fails has a build status but no layers, so the two are tracked separately.
    return [
        item
        for case in cases
        for of_builds in (True, False)
        for item in _timeline(evidence, commits, case, selection, of_builds)
    ]


def _timeline(
    evidence: Evidence, commits: dict[Node, list[Node]], case: Case, selection: Selection, of_builds: bool
) -> Iterator[TracedChanges]:
    def is_testable(node: Node) -> bool:
        snapshot = evidence.snapshot(node, case)
        return snapshot is not None and (of_builds or not snapshot.failure)

    # For each commit that cannot be tested: the nearest ancestors that can, and the commits since.
    gaps: dict[Node, tuple[list[Node], list[Node]]] = {}
    for node, parents in commits.items():
        sides = [([parent], []) if is_testable(parent) else gaps.get(parent, ([], [parent])) for parent in parents]
        befores = list(dict.fromkeys(before for side in sides for before in side[0]))
        hidden = list(dict.fromkeys(other for side in sides for other in side[1]))
        if not is_testable(node):
            gaps[node] = befores, [*hidden, node]
        elif befores:
            boundary = Boundary(tuple(befores), (*hidden, node))
            made = evidence.made_at(case, boundary, selection.counts)
            if made and (made[0].kind == "build") == of_builds:
                yield TracedChanges(boundary, case, made)
