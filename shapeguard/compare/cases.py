"""Compares the outcomes of one case on two sides, and gives the case its status."""

from shapeguard.compare.snapshots import compare
from shapeguard.compare.values import gaps
from shapeguard.core.case import Case
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Comparison, Gap, Status
from shapeguard.probe.protocol.messages import Build, Unfinished


def compare_case(
    case: Case, before: Build | Unfinished | None, after: Build | Unfinished, selection: Selection
) -> Comparison:
    """Return the comparison. `before` is None for a case without a golden."""
    changes: list[Change] = []
    not_compared: list[Gap] = []
    status: Status
    if isinstance(before, Unfinished) or isinstance(after, Unfinished):
        status = "unfinished"
    elif before is None:
        status = "new"
    else:
        changes = selection.narrow(compare(before.snapshot, after.snapshot, selection.tolerance))
        if case.values:
            not_compared = gaps(before.snapshot, after.snapshot, selection.tolerance)
        if any(map(selection.counts, changes)):
            status = "changed"
        elif before.snapshot.failure or after.snapshot.failure:
            status = "unbuildable"
        else:
            status = "same" if all(gap.harmless for gap in not_compared) else "partial"
    return Comparison(case.config.name, case.mode, status, changes, before, after, case, not_compared)
