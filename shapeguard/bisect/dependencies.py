"""Tells whether a release has made a change itself, or a dependency that moved with it.

Each is tried with the other's old version. Such a mix often cannot be imported, and then tells nothing.
"""

from dataclasses import replace

from shapeguard.bisect.evidence import Evidence
from shapeguard.core.comparison import Culprit
from shapeguard.core.revision import Pins, Revision
from shapeguard.revisions.history import Node
from shapeguard.revisions.overlays import Overlays

_MOST_TRIED = 8


def with_dependencies(culprit: Culprit, evidence: Evidence, overlays: Overlays) -> Culprit:
    """Return the culprit with the dependencies that have moved, and with what is known of the part of each."""
    before, after, own = culprit.before, culprit.after, culprit.after.moved_part.distribution
    moves = [move for move in overlays.moves(before, after) if move.name != own]
    if not moves or not culprit.is_exact or before.environment != after.environment:
        return replace(culprit, dependencies=moves)
    start, end = evidence.history.line([before, after])
    causes = [(case, item) for case, changes in culprit.changes.items() for item in changes if not item.caused_by]

    def mix(revision: Revision, taken: set[str]) -> Node | None:
        """Return a revision on the old overlay, with the `taken` distributions from the new, if that can be built."""
        mixed = [item for item in overlays.of(before) if item.name not in taken]
        mixed += (item for item in overlays.of(after) if item.name in taken)
        (node,) = evidence.history.line([replace(revision, pins=Pins(tuple(sorted(mixed)), is_complete=True))])
        for case, cause in causes:
            snapshot, expected = evidence.snapshot(node, case), cause.new.failure if cause.kind == "build" else None
            if snapshot is None or snapshot.failure not in (None, expected):
                return None
        return node

    def differ(one: Node | None, other: Node | None) -> bool | None:
        return any(evidence.shows(case, cause.key, one, other) for case, cause in causes) if one and other else None

    alone = mix(after, {own})
    verdicts: dict[str, bool | None] = {move.name: False if differ(alone, end) is False else None for move in moves}
    if None in verdicts.values():
        verdicts |= {move.name: differ(start, mix(before, {move.name})) for move in moves[:_MOST_TRIED]}
    if None in verdicts.values() and len(moves) > 1 and not any(verdicts.values()):
        # They may fit only each other.
        unknown = [name for name in verdicts if verdicts[name] is None]
        if (together := differ(start, mix(before, set(verdicts)))) is False or len(unknown) == 1:
            verdicts |= dict.fromkeys(unknown, together)
    moves = [move._replace(is_cause=verdicts[move.name]) for move in moves]
    return replace(culprit, dependencies=moves, by_itself=differ(start, alone))
