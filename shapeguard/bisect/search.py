"""Attributes each change between two ends to the commits that made it.

For one change, a commit is bad if it agrees with the bad end on it, good if it does not, and skipped if it cannot be
tested. `git bisect` then finds a boundary: a bad commit, the untestable commits just before it, and before those only
good ones. Comparing with the bad end keeps the search away from a change that comes and goes. If the commits at the
boundary still differ from the ends, the layer changed more than once, and the stretches on either side are searched.

Invariant: a commit is named alone only if it was built, all its parents were built, and it differs from each of them.
"""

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
            traced += searcher.run(case, change, good, bad)
            if forked:
                traced += searcher.run(case, change, bad, good)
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

    def run(self, case: Case, change: Change, good: Node, bad: Node) -> Iterator[TracedChanges]:
        evidence, key = self._evidence, change.key
        stretches = [(good, bad)]
        for start, end in stretches:
            boundary = self._boundary(case, change, start, end)
            if boundary is None:
                continue
            sides = [*((start, before) for before in boundary.befores), (boundary.after, end)]
            further = [side for side in sides if evidence.shows(case, key, *side)]
            stretches += [side for side in further if side not in stretches]
            if made := evidence.made_at(case, boundary, lambda item: item.key == key):
                yield TracedChanges(boundary, case, made)
            elif not further:
                yield TracedChanges(boundary, case, (change,))
            # What fails at one end cannot show there whether it has also changed while it ran.
            for side in (side for side in sides if key.is_run_failure and side not in further):
                hidden = (item for item in evidence.changes(case, *side) if _is_hidden_by(change, item))
                for item in {item.key: item for item in hidden}.values():
                    yield from self.run(case, item, *side)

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
    line = dict(zip(history.line([history.revision(node) for node in path]), path, strict=True))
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
        return "bad" if evidence.shows(case, key, good, node) else "skip"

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
