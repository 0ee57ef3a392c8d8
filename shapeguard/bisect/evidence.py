"""What a search may ask about revisions, and what it answers with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from shapeguard.compare import Change, Tolerance, compare
from shapeguard.core import notation
from shapeguard.core.case import Case
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.revisions import History, Node, Revision, Verdict

Look = Callable[[Revision, Sequence[Case]], dict[Case, Snapshot | None]]
"""The snapshots of cases at a revision. None: it cannot be tested there."""


class Key(NamedTuple):
    """What makes a change the same one, between whichever two revisions it is seen."""

    layer: str | None
    kind: str
    level: str
    fails: bool
    """A layer that fails when it is run cannot tell whether its values have changed."""

    @classmethod
    def of(cls, change: Change) -> Self:
        fails = change.kind == "values" and notation.RUNS in (change.before, change.after)
        return cls(None if change.kind == "build" else change.layer, change.kind, change.level, fails)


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
class Sighting:
    boundary: Boundary
    case: Case
    changes: tuple[Change, ...]


class Evidence:
    def __init__(self, history: History, look: Look, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self.history = history
        self._look = look
        self._changes: dict[tuple[Case, str | None, str | None], list[Change]] = {}

    def snapshots(self, node: Node, cases: Sequence[Case]) -> dict[Case, Snapshot | None]:
        return self._look(self.history.revision(node), cases)

    def snapshot(self, node: Node, case: Case) -> Snapshot | None:
        return self.snapshots(node, [case])[case]

    def changes(self, case: Case, before: Node, after: Node) -> list[Change]:
        """Empty also where a side cannot be tested."""
        key = case, self.history.revision(before).content, self.history.revision(after).content
        if key not in self._changes:
            old, new = self.snapshot(before, case), self.snapshot(after, case)
            self._changes[key] = compare(old, new, self._tolerance) if old and new else []
        return self._changes[key]

    def shows(self, case: Case, key: Key, before: Node, after: Node) -> bool:
        return any(Key.of(change) == key for change in self.changes(case, before, after))

    def made_at(self, case: Case, boundary: Boundary, wanted: Callable[[Change], bool]) -> tuple[Change, ...]:
        """The wanted changes at a boundary, each with its cause and that cause's other effects.

        A merge gets only the causes that it shows against each of its parents. The others come from its branches.
        """
        first, *others = (self.changes(case, before, boundary.after) for before in boundary.befores)
        shared = set.intersection(
            *({_outcome(item) for item in side if not item.caused_by} for side in (first, *others))
        )
        own = {change.layer for change in first if _outcome(change) in shared}
        origins = own & {change.origin for change in first if wanted(change)}
        return tuple(change for change in first if change.origin in origins)


def _outcome(change: Change) -> tuple[Key, str | None]:
    # One layer's variables can change one by one.
    return Key.of(change), (change.after or change.before) if change.kind == "params" else None
