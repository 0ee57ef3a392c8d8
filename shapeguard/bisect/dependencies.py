"""Tells whether a release has made a change itself, or a dependency that moved with it.

Each is tried with the other's old version. Such a mix often cannot be imported, and then tells nothing.
"""

from dataclasses import replace

from shapeguard.bisect.evidence import Evidence
from shapeguard.core.comparison import Culprit
from shapeguard.core.revision import Distribution, Pins, Revision
from shapeguard.revisions.overlays import Overlays

_MOST_TRIED = 8


def with_dependencies(culprit: Culprit, evidence: Evidence, overlays: Overlays) -> Culprit:
    """Return the culprit with the dependencies that have moved, and with what is known of the part of each."""
    before, after, own = culprit.before, culprit.after, culprit.after.moved_part.distribution
    moves = [move for move in overlays.moves(before, after) if move.name != own]
    if not moves or not culprit.is_exact:
        return replace(culprit, dependencies=moves)
    (start,) = evidence.history.line([before])

    def shows(revision: Revision, base: Revision, other: Revision, taken: set[str]) -> bool | None:
        """Try a revision on the overlay of `base`, with the `taken` distributions as the `other` has them."""
        mixed: list[Distribution] = [item for item in overlays.of(base) if item.name not in taken]
        mixed += (item for item in overlays.of(other) if item.name in taken)
        (node,) = evidence.history.line([replace(revision, pins=Pins(tuple(sorted(mixed)), is_complete=True))])
        found = []
        for case, changes in culprit.changes.items():
            snapshot, causes = evidence.snapshot(node, case), [item for item in changes if not item.caused_by]
            if snapshot and (
                not snapshot.failure
                or snapshot.failure in (item.new.failure for item in causes if item.kind == "build")
            ):
                found.append(any(evidence.shows(case, cause.key, start, node) for cause in causes))
        return any(found) if found else None

    if before.environment != after.environment:
        return replace(culprit, dependencies=moves)
    by_itself = shows(after, before, after, {own})
    tried = moves[:_MOST_TRIED] if not by_itself else []
    verdicts = {move.name: shows(before, before, after, {move.name}) for move in tried}
    if len(moves) > 1 and tried and not any(verdicts.values()):
        # They may fit only each other, or make the change only together.
        together = shows(before, before, after, {move.name for move in moves})
        verdicts = verdicts if together is None else dict.fromkeys((move.name for move in moves), together)
    moves = [move._replace(is_cause=False if by_itself else verdicts.get(move.name)) for move in moves]
    return replace(culprit, dependencies=moves, by_itself=by_itself)
