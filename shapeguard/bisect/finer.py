"""Carries a search on from the distribution that has moved between two environments to its release."""

import functools
from dataclasses import replace

from packaging.version import Version

from shapeguard.bisect.evidence import Evidence, TracedChanges
from shapeguard.bisect.search import Narrow, search
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Culprit
from shapeguard.core.revision import Revision
from shapeguard.revisions.history import Node
from shapeguard.revisions.overlays import Overlays
from shapeguard.revisions.resolver import Span
from shapeguard.revisions.sources import AnyResolver


class FinerSearch:
    def __init__(self, resolver: AnyResolver, evidence: Evidence, narrow: Narrow, span: Span) -> None:
        self._resolver, self._evidence, self._narrow = resolver, evidence, narrow
        self._lines = functools.cache(self._line)
        self._searched: set[Revision] = set()
        self.yanked = list(span.yanked)
        """The releases that this search and the one before it have left out."""
        self.places: dict[Node, tuple[Node, int]] = {}
        """For each node of this search, the step of the other that it lies in, and its index there."""

    def narrowed(self, item: TracedChanges, selection: Selection) -> list[TracedChanges]:
        boundary = item.boundary
        line = self._lines(boundary.befores[0], boundary.after) if len(boundary.candidates) == 1 else []
        targets = {item.case: list(filter(selection.counts, item.changes))}
        return (line and search(self._evidence, line[0], line[-1], targets, self._narrow)) or [item]

    def with_releases(self, culprit: Culprit, overlays: Overlays) -> Culprit:
        """Return a culprit that is a release with the one before it, and with what was left out between the two."""
        before, after = culprit.before, culprit.after
        if after.kind == "pins":
            previous = overlays.versions(before).get(after.distribution)
        else:
            previous = (before if before.is_environment else before.each_part[after.moved]).release
        if not (previous and after.release):
            return replace(culprit, previous_release=previous)
        low, high = sorted(map(Version, (previous, after.release)))
        own = (item for item in self.yanked if item.distribution == after.distribution)
        return replace(
            culprit,
            previous_release=previous,
            yanked=[item for item in own if low < Version(str(item.release)) < high],
            are_releases_searched=after.kind != "pins" or after in self._searched,
        )

    def _line(self, before: Node, after: Node) -> list[Node]:
        history = self._evidence.history
        if history.revision(after).kind != "pins":
            return []
        start, end = history.revision(before), history.revision(after)
        if (between := self._resolver.finer(start, end)) is None:
            return []
        self._searched.update([*between.revisions, end])
        self.yanked += between.yanked
        nodes = history.line([start, *between.revisions, end])
        self.places.update((node, (after, index)) for index, node in enumerate(nodes))
        return nodes
