"""Follows a scan's changes through history: which culprit takes back an earlier one, and which commits are affected."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from shapeguard.bisect.evidence import Boundary, Evidence
from shapeguard.core.case import Case
from shapeguard.core.change import Change, ChangeKey, Selection
from shapeguard.core.comparison import Culprit, Undoing
from shapeguard.core.kinds import RUN_KINDS
from shapeguard.revisions.history import Node


class _Chain(NamedTuple):
    """The culprits that have made one sort of change in one layer, up to some commit."""

    culprits: tuple[int, ...] = ()
    is_as_at_first: bool = True


_Chains = dict[tuple[Case, ChangeKey], _Chain]


class Undoings:
    """Has the `culprits` with their undoings, and the `affected` commits: those with a change that is not undone."""

    def __init__(
        self,
        evidence: Evidence,
        commits: dict[Node, list[Node]],
        found: Sequence[tuple[Boundary, Culprit]],
        commit_of: Callable[[Node], Node],
        selection: Selection,
    ) -> None:
        """The `commits` and the `found` are oldest first. `commit_of` gives the commit that a boundary lies in."""
        self._evidence, self._selection = evidence, selection
        self._boundaries, self.culprits = [boundary for boundary, _ in found], [culprit for _, culprit in found]
        self.affected: list[Node] = []
        made: dict[Node, list[int]] = defaultdict(list)
        for index, boundary in enumerate(self._boundaries):
            made[commit_of(boundary.after)].append(index)
        chains: dict[Node, _Chains] = {}
        for node, parents in commits.items():
            # In a merge, the branch with the latest change counts.
            inherited = (item for parent in parents for item in chains.get(parent, {}).items())
            own = chains[node] = dict(sorted(inherited, key=lambda item: item[1].culprits[-1]))
            for index in made[node]:
                undoings = [item for case in self.culprits[index].changes for item in self._add(index, case, own)]
                self.culprits[index] = replace(self.culprits[index], undoings=undoings)
            if not all(chain.is_as_at_first for chain in own.values()):
                self.affected.append(node)

    def _add(self, index: int, case: Case, chains: _Chains) -> list[Undoing]:
        """Add a culprit's causes in one case to the chains, and return what they undo."""
        undone: dict[int, list[Change]] = defaultdict(list)
        for cause in self._causes(index, case):
            keys = (key for key in chains if key[0] == case and self._evidence.has_key(case, key[1], cause))
            key = next(keys, (case, cause.key))
            earlier = [item for item in chains.get(key, _Chain()).culprits if item != index]
            alike = [item for item in earlier if not self._differs(case, cause, item, index)]
            if alike:
                undone[alike[-1]].append(cause)
            chains[key] = _Chain((*earlier, index), bool(alike) and alike[0] == earlier[0])
        return [self._undoing(case, earlier, index, causes) for earlier, causes in undone.items()]

    def _undoing(self, case: Case, earlier: int, index: int, causes: list[Change]) -> Undoing:
        left = self._since(case, earlier, index)
        return Undoing(
            self.culprits[earlier],
            case,
            frozenset(cause.key for cause in causes),
            is_whole=not any(self._differs(case, cause, earlier, index) for cause in self._causes(earlier, case)),
            is_as_before=not any(change.level == "change" or self._selection.strict for change in left),
            checkpoints_fit=not any(change.breaks_checkpoints for change in left),
        )

    def _causes(self, index: int, case: Case) -> list[Change]:
        changes = self.culprits[index].changes[case]
        counted = {change.origin for change in changes if self._selection.counts(change)}
        causes = [change for change in changes if not change.caused_by and change.origin in counted]
        return [cause for cause in causes if cause.level == "change" or self._selection.strict] or causes

    def _since(self, case: Case, earlier: int, index: int) -> list[Change]:
        """Return the changes from just before one culprit to just after another."""
        return self._evidence.changes(case, self._boundaries[earlier].befores[0], self._boundaries[index].after)

    def _differs(self, case: Case, cause: Change, earlier: int, index: int) -> bool:
        """Return whether a cause shows between them. Another change in its layer can keep numbers from showing it."""
        return any(
            self._evidence.has_key(case, cause.key, change)
            or change.kind == "build"
            or (cause.kind in RUN_KINDS and change.layer == cause.layer and change.level == "change")
            for change in self._since(case, earlier, index)
        )
