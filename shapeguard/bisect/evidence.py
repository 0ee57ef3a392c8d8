"""Gives a search the snapshots and changes at the nodes of a history, and defines what the search returns."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from shapeguard.compare.renames import Renames
from shapeguard.compare.snapshots import compare
from shapeguard.compare.weights import best_seeds
from shapeguard.core.case import Case, Seeds
from shapeguard.core.change import Change, ChangeKey
from shapeguard.core.comparison import Impact, Verdict
from shapeguard.core.kinds import Tolerance
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.snapshot import Snapshot, Variable
from shapeguard.revisions.history import History, Node

GetSnapshots = Callable[[Revision, Sequence[Case]], dict[Case, Snapshot | None]]
"""Returns the snapshots of cases at a revision, and None for a case that cannot be tested there."""

# The ends of a drift are found with a tolerance that is this many times smaller.
_FINER = 100


@dataclass(frozen=True)
class Boundary:
    """Where in history something changes."""

    befores: tuple[Node, ...]
    """The nearest tested ancestors, which are all as before."""
    candidates: tuple[Node, ...]
    """Oldest first. The last is tested and shows the change. The others cannot be tested, unless this is a drift."""
    verdicts: tuple[tuple[Verdict, Node], ...] = ()
    """The search that led here."""
    is_drift: bool = False

    @property
    def after(self) -> Node:
        return self.candidates[-1]


@dataclass(frozen=True)
class TracedChanges:
    """The changes that one case shows across one boundary."""

    boundary: Boundary
    case: Case
    changes: tuple[Change, ...]
    impact: Impact = field(default_factory=Impact)


class Evidence:
    def __init__(self, history: History, get_snapshots: GetSnapshots, tolerance: Tolerance) -> None:
        self.history, self._get_snapshots, self._tolerance = history, get_snapshots, tolerance
        self._snapshots: dict[Node, dict[Case, Snapshot | None]] = defaultdict(dict)
        self._changes: dict[tuple[Case, Hashable, Hashable, bool], list[Change]] = {}
        self._names: dict[tuple[Case, str | None], set[str]] = {}
        """All names that a renamed layer has had."""

    def snapshots(self, node: Node, cases: Sequence[Case]) -> dict[Case, Snapshot | None]:
        known = self._snapshots[node]
        if missing := [case for case in cases if case not in known]:
            known.update(self._get_snapshots(self.history.revision(node), missing))
        return {case: known[case] for case in cases}

    def snapshot(self, node: Node, case: Case) -> Snapshot | None:
        return self._snapshots[node].get(case) or self.snapshots(node, [case])[case]

    def changes(self, case: Case, before: Node, after: Node, finely: bool = False) -> list[Change]:
        """Return the changes between two nodes, of which there are none if one cannot be tested.

        `finely` also finds those that are well inside the tolerance.
        """
        old, new = self.snapshot(before, case), self.snapshot(after, case)
        if not (old and new) or old is new:
            return []
        key = case, self.history.revision(before).identity, self.history.revision(after).identity, finely
        if key not in self._changes:
            renames = Renames(old, new)
            self._note_names(case, renames)
            build = partial(self._with_seeds, after, case)
            if seeds := best_seeds(old, renames, build, self._tolerance):
                new = build(seeds) or new
            tolerance = Tolerance(*(limit / _FINER for limit in self._tolerance)) if finely else self._tolerance
            self._changes[key] = compare(old, new, tolerance)
        return self._changes[key]

    def shows(self, case: Case, key: ChangeKey, before: Node, after: Node, finely: bool = False) -> bool:
        return any(self.has_key(case, key, change) for change in self.changes(case, before, after, finely))

    def has_key(self, case: Case, key: ChangeKey, change: Change) -> bool:
        """Return whether a change has this key, under any name of its layer."""
        own = change.key
        return own[1:] == key[1:] and (own.layer == key.layer or own.layer in self._names.get((case, key.layer), ()))

    def _with_seeds(self, node: Node, case: Case, seeds: Seeds) -> Snapshot | None:
        return self.snapshot(node, replace(case, seeds=seeds))

    def _note_names(self, case: Case, renames: Renames) -> None:
        for pair in renames.layers.items():
            names = {name for own in pair for name in self._names.get((case, own), [own])}
            self._names.update(((case, name), names) for name in names)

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
