"""Gives a search the snapshots and changes at the nodes of a history, and defines what the search returns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from shapeguard.compare.snapshots import compare
from shapeguard.core.case import Case
from shapeguard.core.change import Change, ChangeKey
from shapeguard.core.comparison import Verdict
from shapeguard.core.kinds import Tolerance
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.snapshot import Snapshot, Variable
from shapeguard.revisions.history import History, Node

GetSnapshots = Callable[[Revision, Sequence[Case]], dict[Case, Snapshot | None]]
"""Returns the snapshots of cases at a revision, and None for a case that cannot be tested there."""


@dataclass(frozen=True)
class Boundary:
    """Where in history something changes."""

    befores: tuple[Node, ...]
    """The nearest tested ancestors, which are all as before."""
    candidates: tuple[Node, ...]
    """Oldest first. The last is tested and shows the change; the others cannot be tested."""
    verdicts: tuple[tuple[Verdict, Node], ...] = ()
    """The search that led here."""

    @property
    def after(self) -> Node:
        return self.candidates[-1]


@dataclass(frozen=True)
class TracedChanges:
    """The changes that one case shows across one boundary."""

    boundary: Boundary
    case: Case
    changes: tuple[Change, ...]


class Evidence:
    def __init__(self, history: History, get_snapshots: GetSnapshots, tolerance: Tolerance) -> None:
        self.history, self._get_snapshots, self._tolerance = history, get_snapshots, tolerance
        self._changes: dict[tuple[Case, Hashable, Hashable], list[Change]] = {}

    def snapshots(self, node: Node, cases: Sequence[Case]) -> dict[Case, Snapshot | None]:
        return self._get_snapshots(self.history.revision(node), cases)

    def snapshot(self, node: Node, case: Case) -> Snapshot | None:
        return self.snapshots(node, [case])[case]

    def changes(self, case: Case, before: Node, after: Node) -> list[Change]:
        """Return the changes between two nodes. There are none if one of them cannot be tested."""
        key = case, self.history.revision(before).identity, self.history.revision(after).identity
        if key not in self._changes:
            old, new = self.snapshot(before, case), self.snapshot(after, case)
            self._changes[key] = compare(old, new, self._tolerance) if old and new else []
        return self._changes[key]

    def shows(self, case: Case, key: ChangeKey, before: Node, after: Node) -> bool:
        return any(change.key == key for change in self.changes(case, before, after))

    def made_at(self, case: Case, boundary: Boundary, wanted: Callable[[Change], bool]) -> tuple[Change, ...]:
        """Return the wanted changes at a boundary, each with its cause and that cause's other effects.

        A merge gets only the causes that it shows against each of its parents. The others come from its branches.
        """
        first, *others = (self.changes(case, before, boundary.after) for before in boundary.befores)
        shared = set.intersection(
            *({_outcome(item) for item in side if not item.caused_by} for side in (first, *others))
        )
        own = {change.layer for change in first if _outcome(change) in shared}
        origins = own & {change.origin for change in first if wanted(change)}
        return tuple(change for change in first if change.origin in origins)


def _outcome(change: Change) -> tuple[ChangeKey, Variable | None]:
    # One layer's variables can change one by one.
    return change.key, (change.new or change.old) if change.kind == "params" else None
