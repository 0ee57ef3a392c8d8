"""Compares the outcomes of one case on two sides, and gives the case its status."""

from shapeguard.compare.gaps import gaps, left_out_batches
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import Case
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Comparison, Gap, Status
from shapeguard.probe.protocol.messages import Build, Unfinished


def compare_case(
    case: Case,
    before: Build | Unfinished | None,
    after: Build | Unfinished,
    selection: Selection,
    *,
    needs_package: bool = True,
) -> Comparison:
    """Return the comparison. `before` is None for a case without a golden.

    `needs_package` means that the question is about the package under test, which the case then has to import.
    """
    changes: list[Change] = []
    not_compared: list[Gap] = []
    not_exercised: list[str] = []
    unused = None
    status: Status
    if isinstance(before, Unfinished) or isinstance(after, Unfinished):
        status = "unfinished"
    elif before is None:
        status = "new"
    elif before.snapshot.failure and after.format_1_faults:
        # The golden's failure may be that release's own.
        status = "unbuildable"
    else:
        changes = selection.narrow(compare(before.snapshot, after.snapshot, selection.tolerance))
        not_exercised = list(dict.fromkeys([*after.not_exercised, *before.not_exercised]))
        if case.values:
            not_exercised += left_out_batches(before.snapshot, after.snapshot)
            not_compared = gaps(before.snapshot, after.snapshot, selection.tolerance)
        if any(map(selection.counts, changes)):
            status = "changed"
        elif before.snapshot.failure or after.snapshot.failure:
            status = "unbuildable"
        else:
            status = "same" if all(gap.harmless for gap in not_compared) else "partial"
        if status == "same" and needs_package and (unused := after.unused_package or before.unused_package):
            status = "partial"
    return Comparison(
        case.config.name, case.mode, status, changes, before, after, case, not_compared, not_exercised, unused
    )
