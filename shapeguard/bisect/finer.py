"""Carries a search on from the distribution that has moved between two environments to its release."""

import functools
import itertools
from dataclasses import replace

from packaging.version import Version

from shapeguard.bisect.evidence import Evidence, TracedChanges
from shapeguard.bisect.search import Narrow, search
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Culprit
from shapeguard.core.revision import Revision
from shapeguard.revisions.history import Node
from shapeguard.revisions.kinds import Workspace
from shapeguard.revisions.kinds.environment import Environments
from shapeguard.revisions.resolver import Span


class FinerSearch:
    def __init__(self, workspace: Workspace, evidence: Evidence, narrow: Narrow, span: Span) -> None:
        self._environments, self._overlays = Environments(workspace), workspace.overlays
        self._evidence, self._history, self._narrow = evidence, evidence.history, narrow
        self._line, self._node = functools.cache(self._new_line), functools.cache(self._new_node)
        self._searched: set[Revision] = set()
        self.yanked = list(span.yanked)
        """The releases that this search and the one before it have left out."""
        self._places: dict[Node, tuple[Node, int]] = {}

    def place_of(self, node: Node) -> tuple[Node, int]:
        """Return the step of the search before this one that a node is or lies in, and a number that orders those."""
        return self._places.get(node, (node, 0))

    def narrowed(self, item: TracedChanges, selection: Selection) -> list[TracedChanges]:
        """Return the releases that make the changes of a step. A dependency that it takes along may make them."""
        history, start, end = self._history, item.boundary.befores[0], item.boundary.after
        after = history.revision(end)
        if after.kind != "pins" or len(item.boundary.candidates) > 1:
            return [item]

        def changes(before: Node, node: Node) -> list[Change]:
            found = filter(selection.counts, self._evidence.changes(item.case, before, node))
            return [each for each in found if each.kind != "build" or item.changes[0].kind == "build"]

        steps = [start]
        for move in self._overlays.moves(history.revision(start), after):
            before = history.revision(steps[-1])
            is_own = move.name == after.distribution
            alone = None if is_own else self._environments.with_dependency_alone(before, after, move.name)
            if alone and changes(steps[-1], self._node(alone)):
                steps.append(self._node(alone))
        traced = []
        for before_node, node in itertools.pairwise([*steps, end]):
            if targets := changes(before_node, node):
                line = self._line(before_node, node, end)
                traced += search(self._evidence, line[0], line[-1], {item.case: targets}, self._narrow)
        return traced or [item]

    def with_releases(self, culprit: Culprit) -> Culprit:
        """Return a culprit that is a release with the one before it, and with what was left out between the two."""
        before, after = culprit.before, culprit.after
        if after.kind == "pins":
            previous = self._overlays.versions(before).get(after.distribution)
        else:
            previous = (before if before.is_environment else before.each_part[after.moved]).release
        if not (previous and after.release):
            return replace(culprit, previous_release=previous)
        low, high = sorted(map(Version, (previous, after.release)))
        own = (item for item in self.yanked if item.distribution == after.distribution)
        return replace(
            culprit,
            candidates=[
                self._environments.with_page(item) if item in self._searched else item for item in culprit.candidates
            ],
            previous_release=previous,
            yanked=[item for item in own if low < Version(str(item.release)) < high],
            are_releases_searched=after.kind != "pins" or after in self._searched,
        )

    def _new_node(self, revision: Revision) -> Node:
        return self._history.line([revision])[0]

    def _new_line(self, before: Node, after: Node, step: Node) -> list[Node]:
        start, end = self._history.revision(before), self._history.revision(after)
        between = self._environments.finer(start, end)
        if between:
            self._searched.update([*between.revisions, end])
            self.yanked += between.yanked
        nodes = self._history.line([start, *(between.revisions if between else ()), end])
        self._places.update({node: (step, len(self._places) + index) for index, node in enumerate(nodes)})
        return nodes
