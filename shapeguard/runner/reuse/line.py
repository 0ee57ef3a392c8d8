"""Plans the builds for a line of revisions, in which each case is built only where an edit can matter to it.

Whether the next edit matters is known only once the last build is there. So that the cores are busy, each round also
builds at later revisions, where the footprint from before says that it will have to. A wrong guess costs a build or a
further round, and never decides a result.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from shapeguard.core.case import Case
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build, Outcome
from shapeguard.runner.reuse import Reuse
from shapeguard.runner.reuse.revision_edit import Coverage, RevisionEdit

# For each case that can be built at a time: the revisions in a round, and the builds for which there is no footprint.
_REVISIONS_AHEAD = 8
_BLIND_BUILDS = 4
_REVISIONS_LOOKED_AT = 100
"""How far `look_ahead` goes. These edits have to fit into the cache of edits, beside those of a round."""


class _Trace(NamedTuple):
    """A build, and its coverage in the lines of a later revision."""

    build: Build
    bare: Build
    """The build without its coverage, which would take too much memory if it were kept for each revision."""
    position: int
    coverage: Coverage

    @classmethod
    def of(cls, build: Build, position: int) -> "_Trace":
        return cls(build, replace(build, coverage={}, footprint=None), position, build.coverage)


class Line:
    def __init__(
        self,
        reuse: Reuse,
        revisions: Sequence[Revision],
        cases: Sequence[Case],
        known: Callable[[Revision, Case], Outcome | None],
        take_over: Callable[[Revision, Case, Build], None],
    ) -> None:
        """`known` returns an outcome that needs no build. `take_over` is told of each snapshot that is reused."""
        self._reuse, self._revisions, self._known, self._take_over = reuse, revisions, known, take_over
        self._next = dict.fromkeys(cases, 0)
        """For each case, the first revision at which its outcome is open."""
        self._traces: dict[Case, _Trace] = {}
        self._farthest: _Trace | None = None
        """The trace of one case at the end of the last round."""

    def next_round(self, width: Callable[[], int]) -> list[tuple[Revision, list[Case]]]:
        """Return what to build before the next call, or nothing once all is known. `width` is the builder's."""
        wanted: dict[int, list[Case]] = defaultdict(list)
        guesses: dict[Case, _Trace] = {}
        blind, last = 0, len(self._revisions) - 1
        for index in range(min(self._next.values(), default=0), last + 1):
            if wanted and max(len(wanted) / _REVISIONS_AHEAD, blind / _BLIND_BUILDS) >= width():
                break
            edits = _EditsTo(self._reuse, self._revisions, index)
            for case in (case for case, first in self._next.items() if first <= index):
                trace, is_settled = guesses.get(case) or self._traces.get(case), self._next[case] == index
                if outcome := self._known(self._revisions[index], case):
                    trace = _Trace.of(outcome, index) if isinstance(outcome, Build) else trace
                else:
                    edit = edits[trace.position] if trace else None
                    if not (trace and edit) or edit.matters_to(trace.coverage, trace.build.footprint):
                        wanted[index].append(case)
                        is_settled, blind = False, blind + (not trace)
                    if trace and edit and (is_settled or index < last):
                        trace = _Trace(trace.build, trace.bare, index, edit.moved(trace.coverage))
                    if trace and is_settled:
                        own = trace.bare if index < last else replace(trace.build, coverage=dict(trace.coverage))
                        self._take_over(self._revisions[index], case, own)
                self._next[case] += is_settled
                if trace:
                    (self._traces if is_settled else guesses)[case] = self._farthest = trace
        return [(self._revisions[index], cases) for index, cases in wanted.items()]

    def look_ahead(self) -> Iterator[Revision | None]:
        """Compare the revisions past the last round, one at each step, so that the next finds their edits cached.

        Yield those at which one of the cases will probably be built, and None for the others. This changes no outcome,
        and may run in another thread while the round is built.
        """
        if trace := self._farthest:
            coverage = trace.coverage
            for old, new in itertools.pairwise(self._revisions[trace.position :][:_REVISIONS_LOOKED_AT]):
                if not (edit := self._reuse.edit(old, new)):
                    return
                matters = edit.matters_to(coverage, trace.build.footprint)
                coverage = edit.moved(coverage)
                yield new if matters else None


class _EditsTo(dict[int, RevisionEdit | None]):
    """The edits to one revision of a line, by the index of the revision that they start from."""

    def __init__(self, reuse: Reuse, revisions: Sequence[Revision], index: int) -> None:
        self._reuse, self._revisions, self._index = reuse, revisions, index

    def __missing__(self, start: int) -> RevisionEdit | None:
        return self.setdefault(start, self._reuse.edit(self._revisions[start], self._revisions[self._index]))
