"""Attributes each change between two ends to the commits that made it.

For one change, a commit is bad if it agrees with the bad end on it, good if it does not, and skipped if it cannot be
tested. `git bisect` then finds a boundary: a bad commit, the untestable commits just before it, and before those only
good ones. Comparing with the bad end keeps the search away from a change that comes and goes. If the commits at the
boundary still differ from the ends, the layer changed more than once, and the stretches on either side are searched.

Numbers can also drift: the ends differ, and no commit differs from its parent by more than the tolerance. The answer is
then the range in which they move, whose ends two further searches find with a finer tolerance.

Invariant: a commit is named alone only if it was built, all its parents were built, and it differs from each of them.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from shapeguard.bisect.evidence import Boundary, Evidence, TracedChanges
from shapeguard.core.case import Case
from shapeguard.core.change import Change, ChangeKey
from shapeguard.core.comparison import Verdict
from shapeguard.probe.protocol.snapshot import Failure
from shapeguard.revisions.history import History, Node

Judge = Callable[[Node], Verdict]
Narrow = Callable[[Case, Change, Sequence[Node], Judge], tuple[Node, Node]]
"""Returns a closer pair of a good and a bad node than the ends of a line."""


def search(
    evidence: Evidence, good: Node, bad: Node, targets: Mapping[Case, Sequence[Change]], narrow: Narrow | None = None
) -> list[TracedChanges]:
    """Trace the `targets`, which are changes between the ends. Cases are searched in the order given."""
    searcher = _Search(evidence, targets, narrow)
    # If neither end descends from the other, a difference may stem from the branch of either.
    forked = evidence.history.merge_bases(good, bad) != [good]
    traced: list[TracedChanges] = []
    for case, changes in targets.items():
        causes_first = sorted(changes, key=lambda change: change.caused_by is not None)
        for change in {change.key: change for change in causes_first}.values():
            # An effect can drift out of the tolerance long after its cause has been found.
            may_drift = not change.caused_by or all(item.case != case for item in traced)
            traced += searcher.run(case, change, good, bad, may_drift)
            if forked:
                traced += searcher.run(case, change, bad, good, may_drift)
    return traced


class _Search:
    def __init__(self, evidence: Evidence, targets: Mapping[Case, Sequence[Change]], narrow: Narrow | None) -> None:
        self._narrow = narrow
        self._evidence = evidence
        self._history = evidence.history
        # A boundary is likely to serve the other changes of its case, and causes of the same category in other cases.
        self._known: dict[object, list[Boundary]] = defaultdict(list)
        self._cases_by_category: dict[object, list[Case]] = defaultdict(list)
        for case, changes in targets.items():
            for category in {_category(change) for change in changes if change.caused_by is None}:
                self._cases_by_category[category].append(case)

    def run(self, case: Case, change: Change, good: Node, bad: Node, may_drift: bool = True) -> Iterator[TracedChanges]:
        evidence, key = self._evidence, change.key
        stretches = [(good, bad)]
        for start, end in stretches:
            boundary = self._boundary(case, change, start, end)
            if boundary and change.distance is not None:
                boundary = self._jump(case, change, start, boundary)
                if may_drift and not boundary:
                    yield self._drift(case, change, start, end)
            if boundary is None:
                continue
            sides = [*((start, before) for before in boundary.befores), (boundary.after, end)]
            further = [side for side in sides if evidence.shows(case, key, *side)]
            stretches += [side for side in further if side not in stretches]
            if made := evidence.made_at(case, boundary, functools.partial(evidence.has_key, case, key)):
                yield TracedChanges(boundary, case, made)
            elif not further:
                yield TracedChanges(boundary, case, (change,))
            # What fails at one end cannot show there whether it has also changed while it ran.
            for side in (side for side in sides if key.is_run_failure and side not in further):
                hidden = (item for item in evidence.changes(case, *side) if _is_hidden_by(change, item))
                for item in {item.key: item for item in hidden}.values():
                    yield from self.run(case, item, *side)

    def _jump(self, case: Case, change: Change, start: Node, last: Boundary) -> Boundary | None:
        """Return the latest boundary up to `last` across which numbers differ by more than the tolerance."""
        evidence = self._evidence
        boundary: Boundary | None = last
        while boundary:
            across = (item for before in boundary.befores for item in evidence.changes(case, before, boundary.after))
            if any((item.kind, item.level) == (change.kind, change.level) for item in across):
                break
            earlier = next((node for node in boundary.befores if evidence.shows(case, change.key, start, node)), None)
            boundary = self._boundary(case, change, start, earlier) if earlier else None
        return boundary

    def _drift(self, case: Case, change: Change, start: Node, end: Node) -> TracedChanges:
        """Find the range from the commit that leaves the numbers of `start` to the one that reaches those of `end`."""
        evidence, history = self._evidence, self._history
        shows = functools.partial(evidence.shows, case, change.key, finely=True)

        def has_left(node: Node) -> Verdict:
            return "bad" if shows(start, node) else "good" if shows(node, end) else "skip"

        def has_arrived(node: Node) -> Verdict:
            return "good" if shows(node, end) else "bad" if shows(start, node) else "skip"

        goods = history.merge_bases(start, end)
        inside = history.range(goods, end)
        first, last = (_bisect(history, goods, end, inside, judge, start) for judge in (has_left, has_arrived))
        boundary = Boundary(first.befores, tuple(history.range(first.befores, last.after) or inside), is_drift=True)
        made = evidence.made_at(case, boundary, functools.partial(evidence.has_key, case, change.key))
        return TracedChanges(boundary, case, made or (change,))

    def _boundary(self, case: Case, change: Change, good: Node, bad: Node) -> Boundary | None:
        """Find where the change starts. Return None if the merge base already shows it."""
        judge = _judge(self._evidence, case, change.key, good, bad)
        goods = [base for base in self._history.merge_bases(good, bad) if judge(base) != "bad"]
        if not goods:
            return None
        inside = self._history.range(goods, bad)
        for known in (*self._known[case], *self._known[_category(change)]):
            fits = known.after in inside and judge(known.after) == "bad"
            if fits and (found := _boundary_before(known.after, inside, judge, good, known.verdicts)):
                self._remember(case, found)
                return found
        line = [*goods, *inside]
        if self._narrow and all(inside.get(node) == [parent] for parent, node in itertools.pairwise(line)):
            start, bad = self._narrow(case, change, line, judge)
            goods = [start]
        found = _bisect(self._history, goods, bad, inside, judge, good)
        self._remember(case, found)
        self._remember(_category(change), found)
        if change.caused_by is None:
            for node in (*found.befores, found.after):
                self._evidence.snapshots(node, self._cases_by_category[_category(change)])
        return found

    def _remember(self, topic: object, boundary: Boundary) -> None:
        if all(known.after != boundary.after for known in self._known[topic]):
            self._known[topic].append(boundary)


def _is_hidden_by(failure: Change, change: Change) -> bool:
    is_same_part = change.kind == failure.kind and (change.layer == failure.layer or change.kind != "values")
    return is_same_part and not change.key.is_run_failure and not change.caused_by


def _category(change: Change) -> tuple[str | None, str]:
    return change.layer_class, change.kind


def _bisect(
    history: History, goods: list[Node], bad: Node, inside: dict[Node, list[Node]], judge: Judge, good: Node
) -> Boundary:
    verdicts: list[tuple[Verdict, Node]] = [("bad", bad), *(("good", node) for node in goods)]

    def logged(node: Node) -> Verdict:
        verdicts.append((judge(node), node))
        return verdicts[-1][0]

    after = bad if inside.get(bad) == goods else history.bisect(goods, bad, logged)
    if found := _boundary_before(after, inside, judge, good, tuple(verdicts)):
        return found
    # git assumes that the ancestors of a good commit are good. Here one is bad, because a merge has brought back what
    # another branch undid. That cannot happen on a single path, so bisect one.
    path = history.path(goods[0], bad)
    line = dict(zip(history.line_through(path), path, strict=True))
    first, *_, last = line
    del verdicts[1 + len(goods) :]
    after = line[history.bisect([first], last, lambda node: logged(line[node]))]
    found = _boundary_before(after, {node: [path[i]] for i, node in enumerate(path[1:])}, judge, good, tuple(verdicts))
    assert found
    return found


def _boundary_before(
    after: Node, inside: dict[Node, list[Node]], judge: Judge, good: Node, verdicts: tuple[tuple[Verdict, Node], ...]
) -> Boundary | None:
    """Walk back from a bad node through untestable ones to good ones. Return None on meeting another bad one."""
    candidates = [after]
    befores: list[Node] = []
    for node in candidates:
        for parent in inside.get(node, ()):
            verdict = judge(parent)
            if verdict == "bad":
                return None
            side = befores if verdict == "good" else candidates
            if parent not in side:
                side.append(parent)
    position = {node: index for index, node in enumerate(inside)}
    candidates.sort(key=lambda node: position.get(node, -1))
    return Boundary(tuple(befores or [good]), tuple(candidates), verdicts)


def _judge(evidence: Evidence, case: Case, key: ChangeKey, good: Node, bad: Node) -> Judge:
    def by_facet(node: Node) -> Verdict:
        if evidence.shows(case, key, node, bad):
            return "good"
        # In a drift, a commit can be within the tolerance of both ends.
        return "bad" if any(evidence.shows(case, key, good, node, finely) for finely in (False, True)) else "skip"

    def by_failure(node: Node) -> Verdict:
        ends = [evidence.snapshot(end, case) for end in (good, bad)]
        failure = next(end.failure for end in ends if end and end.failure)
        breaks = bool(ends[1] and ends[1].failure)
        snapshot = evidence.snapshot(node, case)
        if snapshot is None or (snapshot.failure and not is_related(snapshot.failure, failure)):
            return "skip"
        # A related failure with a different message counts as building. The next round finds where that one starts.
        same = snapshot.failure == failure
        return "bad" if same == breaks else "good"

    return by_failure if key.kind == "build" else by_facet


def is_related(one: Failure, other: Failure) -> bool:
    """Return whether two failures may be one fault: they are in the same layer, or have the same message."""
    return one.layer == other.layer or one.error == other.error
