"""Judges each boundary that a search has found as `diff` would, so that the two never disagree.

The search itself compares snapshots alone, which is much cheaper.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from shapeguard.bisect.evidence import Evidence, TracedChanges
from shapeguard.core.case import Case
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Comparison
from shapeguard.examine.examiner import Examiner, Side
from shapeguard.probe.protocol.messages import Build
from shapeguard.revisions.history import History, Node
from shapeguard.runner.runner import Runner


def compare_nodes(
    runner: Runner, examiner: Examiner, history: History, pairs: Iterable[tuple[Case, Node, Node]], selection: Selection
) -> list[Comparison]:
    """Compare cases as `diff` does, each between two nodes at which it can be tested."""

    def side(node: Node, case: Case) -> Side:
        # Where the search has reused a snapshot, the confirmation has made this build.
        revision = history.revision(node)
        outcome = runner.build([(revision, [case])])[0][case]
        assert isinstance(outcome, Build)
        return Side(revision, case, outcome)

    return examiner.compare([(side(before, case), side(after, case)) for case, before, after in pairs], selection)


def as_diff_sees_them(
    runner: Runner, examiner: Examiner, evidence: Evidence, traced: Sequence[TracedChanges], selection: Selection
) -> list[TracedChanges]:
    """Return the confirmed `traced` with their causes and their impact, without those that turn out not to count."""
    groups: dict[tuple[Case, Node, Node], list[TracedChanges]] = defaultdict(list)
    for item in traced:
        groups[item.case, item.boundary.befores[0], item.boundary.after].append(item)

    comparisons = compare_nodes(runner, examiner, evidence.history, groups, selection)
    kept = []
    for ((case, _, _), items), comparison in zip(groups.items(), comparisons, strict=True):
        for item in items:
            keys = {change.key for change in item.changes}
            origins = {
                one.origin for one in comparison.changes if any(evidence.has_key(case, key, one) for key in keys)
            }
            changes = tuple(change for change in comparison.changes if change.origin in origins)
            if comparison.status == "changed" and any(map(selection.counts, changes)):
                kept.append(replace(item, changes=changes, impact=comparison.impact))
    return kept
