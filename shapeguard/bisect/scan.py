"""The timeline of a range: every commit against its nearest tested ancestors."""

from collections.abc import Iterator, Sequence

from shapeguard.bisect.evidence import Boundary, Evidence, Sighting
from shapeguard.compare import Selection
from shapeguard.core.case import Case
from shapeguard.revisions import Node


def scan(
    evidence: Evidence, commits: dict[Node, list[Node]], cases: Sequence[Case], selection: Selection
) -> list[Sighting]:
    """`commits` are oldest first, each with its parents."""
    # Whether a case builds is known at more commits than what it builds to, so each has a timeline of its own.
    return [
        sighting
        for case in cases
        for of_builds in (True, False)
        for sighting in _timeline(evidence, commits, case, selection, of_builds)
    ]


def _timeline(
    evidence: Evidence, commits: dict[Node, list[Node]], case: Case, selection: Selection, of_builds: bool
) -> Iterator[Sighting]:
    def tells(node: Node) -> bool:
        snapshot = evidence.snapshot(node, case)
        return snapshot is not None and (of_builds or not snapshot.failure)

    # For each commit that cannot tell: the nearest ancestors that can, and the commits since.
    gaps: dict[Node, tuple[list[Node], list[Node]]] = {}
    for node, parents in commits.items():
        sides = [([parent], []) if tells(parent) else gaps.get(parent, ([], [parent])) for parent in parents]
        befores = list(dict.fromkeys(before for side in sides for before in side[0]))
        hidden = list(dict.fromkeys(other for side in sides for other in side[1]))
        if not tells(node):
            gaps[node] = befores, [*hidden, node]
        elif befores:
            boundary = Boundary(tuple(befores), (*hidden, node))
            made = evidence.made_at(case, boundary, selection.counts)
            if made and (made[0].kind == "build") == of_builds:
                yield Sighting(boundary, case, made)
