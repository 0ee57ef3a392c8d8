"""Follows a scan's changes through history: which culprit takes back an earlier one, and which commits are affected."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from shapeguard.bisect.evidence import Boundary, Evidence
from shapeguard.core.case import Case
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Culprit, Undoing
from shapeguard.core.kinds import RUN_KINDS
from shapeguard.revisions.history import Node


class Timeline:
    def __init__(
        self,
        evidence: Evidence,
        good: Node,
        commits: dict[Node, list[Node]],
        found: Sequence[tuple[Boundary, Culprit]],
        selection: Selection,
        inspect: Callable[[Case, Node, Node], list[Change]],
    ) -> None:
        """The `commits` and the `found` are oldest first. `inspect` compares two nodes as `diff` does."""
        self._evidence, self._good, self._commits, self._selection = evidence, good, commits, selection
        self._boundaries, self._culprits = [boundary for boundary, _ in found], [culprit for _, culprit in found]
        self._inspect = functools.cache(inspect)

    def with_undoings(self, commit_of: Callable[[Node], Node]) -> list[Culprit]:
        """Return the culprits. `commit_of` gives the one of the `commits` that a boundary lies in."""
        made: dict[Node, list[int]] = defaultdict(list)
        for index, boundary in enumerate(self._boundaries):
            made[commit_of(boundary.after)].append(index)
        inherited: dict[Node, set[int]] = {}
        for node, parents in self._commits.items():
            inherited[node] = {index for parent in parents for index in inherited.get(parent, ())}
            for index in made[node]:
                earlier, culprit = sorted(inherited[node], reverse=True), self._culprits[index]
                undoings = [item for case in culprit.changes for item in self._undoings(case, earlier, index)]
                self._culprits[index] = replace(culprit, undoings=undoings)
                inherited[node].add(index)
        return self._culprits

    def affected(self) -> list[Node]:
        """Return the commits that differ from `good` in a way in which some culprit has changed a case."""
        cases = dict.fromkeys(case for culprit in self._culprits for case in culprit.changes)
        found = {node for case in cases for node in self._affected_in(case)}
        return [node for node in self._commits if node in found]

    def _affected_in(self, case: Case) -> Iterator[Node]:
        keys = {change.key for index in range(len(self._culprits)) for change in self._causes(index, case)}
        last, differs = None, False
        for node in self._commits:
            # Most commits build to the same as the one before.
            if (snapshot := self._evidence.snapshot(node, case)) != last:
                changes = self._evidence.changes(case, self._good, node)
                differs = any(self._evidence.has_key(case, key, item) for item in changes for key in keys)
                last = snapshot
            if differs:
                yield node

    def _undoings(self, case: Case, earlier: list[int], index: int) -> Iterator[Undoing]:
        """Yield what a culprit undoes in one case. Each cause undoes the latest of the `earlier` that it can."""
        undone: dict[int, list[Change]] = defaultdict(list)
        for cause in self._causes(index, case):
            for item in earlier:
                if self._shows(case, cause, self._causes(item, case)) and not self._remains(case, cause, item, index):
                    undone[item].append(cause)
                    break
        for item, causes in undone.items():
            since = self._evidence.changes(case, self._boundaries[item].befores[0], self._boundaries[index].after)
            left = list(filter(self._matters, since))
            # A layer that comes back, or a case that builds again, may do so in another form.
            is_in_another_form = any(
                cause.kind == "build" or cause.layer == change.origin for cause in causes for change in left
            )
            remaining = (self._remains(case, cause, item, index) for cause in self._causes(item, case))
            yield Undoing(
                self._culprits[item],
                case,
                frozenset(cause.key for cause in causes),
                is_whole=not (is_in_another_form or any(remaining)),
                is_as_before=not left,
                checkpoints_fit=not any(change.breaks_checkpoints for change in since),
            )

    def _matters(self, change: Change) -> bool:
        return change.level == "change" or self._selection.strict

    def _causes(self, index: int, case: Case) -> list[Change]:
        changes = self._culprits[index].changes.get(case, [])
        counted = {change.origin for change in changes if self._selection.counts(change)}
        causes = [change for change in changes if not change.caused_by and change.origin in counted]
        return list(filter(self._matters, causes)) or causes

    def _shows(self, case: Case, cause: Change, changes: Iterable[Change]) -> bool:
        return any(self._evidence.has_key(case, cause.key, change) for change in changes)

    def _remains(self, case: Case, cause: Change, earlier: int, index: int) -> bool:
        """Return whether something may be left of a cause of the `earlier` culprit, just after another culprit."""
        starts, end = [self._boundaries[earlier].befores[0]], self._boundaries[index].after
        # For the first change of its sort, `good` serves too. Other changes in between may then not be in the way.
        before = [change for item in range(earlier) for change in self._causes(item, case)]
        if not self._shows(case, cause, [*before, *self._evidence.changes(case, self._good, starts[0])]):
            starts.append(self._good)
        return all(self._may_differ(case, cause, start, end) for start in starts)

    def _may_differ(self, case: Case, cause: Change, start: Node, end: Node) -> bool:
        """Return whether a cause may be among the changes between two nodes. A failure or another shape hides it."""
        if self._evidence.snapshot(start, case) is None:
            return True
        changes = self._evidence.changes(case, start, end)
        own = [change for change in changes if change.layer == cause.layer and change.level == "change"]
        if cause.kind == "values" and own and all(change.caused_by and change.kind in RUN_KINDS for change in own):
            # Behind a change upstream, only a run on the same inputs shows whether the layer itself differs.
            changes = self._inspect(case, start, end)
            has_run = any(change.difference for change in changes)
            return not has_run or any(change.layer == cause.layer and not change.caused_by for change in changes)
        is_hidden = any(change.kind == "build" for change in changes) or (cause.kind in RUN_KINDS and bool(own))
        return is_hidden or self._shows(case, cause, changes)
