"""Compares the outcomes of one case on two sides, and gives the case its impact and its status."""

from collections.abc import Iterable
from dataclasses import replace

from shapeguard.compare import outputs
from shapeguard.compare.distances import distances
from shapeguard.compare.gaps import gaps, left_out_batches
from shapeguard.compare.impact import impact
from shapeguard.compare.renames import Renames
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import Case
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Comparison, is_built
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.inspection import Replayed
from shapeguard.probe.protocol.messages import Build, Unfinished, subject_of


def compare_case(
    case: Case, before: Build | Unfinished | None, after: Build | Unfinished, selection: Selection
) -> Comparison:
    """Return the comparison. `before` is None for a case without a golden."""
    return judged(with_all_changes(case, before, after, selection.tolerance), selection)


def with_all_changes(
    case: Case,
    before: Build | Unfinished | None,
    after: Build | Unfinished,
    tolerance: Tolerance,
    replayed: Iterable[Replayed] = (),
) -> Comparison:
    """Return the comparison for `judged`. Until then its status is `changed` for any case that could be compared."""
    item = Comparison(case.config.name, case.mode, "changed", [], before, after, case)
    if isinstance(before, Unfinished) or isinstance(after, Unfinished):
        return replace(item, status="unfinished")
    if before is None:
        return replace(item, status="new")
    if before.snapshot.failure and after.format_1_faults:
        # The golden's failure may be that release's own.
        return replace(item, status="unbuildable")
    changes = compare(before.snapshot, after.snapshot, tolerance, replayed)
    old, new = Renames(before.snapshot, after.snapshot).applied(), after.snapshot
    not_compared, left_out = (gaps(old, new, tolerance), left_out_batches(old, new)) if case.values else ([], [])
    return replace(
        item,
        changes=changes,
        gaps=not_compared,
        not_exercised=[*_merged(after.not_exercised, before.not_exercised), *left_out],
        outputs=list(outputs.effects(old, new, tolerance)) if new.given else [],
        loss=outputs.total_loss(old, new) if new.given else None,
        distances=distances(old, new, changes, {gap.layer for gap in not_compared}, tolerance),
        impact=impact(old, new, case.mode, changes, not_compared, tolerance),
    )


def judged(item: Comparison, selection: Selection, *, needs_package: bool = True) -> Comparison:
    """Keep the changes that the user asks about, and set the status by them.

    `needs_package` means that the question is about the package under test, which the case then has to import.
    """
    if item.status != "changed":
        return item
    item = replace(item, changes=selection.narrow(item.changes))
    is_complete = all(gap.harmless for gap in item.gaps)
    # An impact that could not be ruled out counts as one.
    is_harmless = is_complete and item.impact.is_ruled_out
    if any(map(selection.counts, item.changes)) and not (selection.impact and is_harmless):
        return item
    if not is_built(item.before) or not is_built(item.after):
        return replace(item, status="unbuildable")
    unused = (item.after.unused_package or item.before.unused_package) if needs_package and is_complete else None
    return replace(item, status="same" if is_complete and not unused else "partial", unused_package=unused)


def _merged(new: Iterable[str], old: Iterable[str]) -> list[str]:
    """Return what either side has left out. Where both name the same thing, the new side gives the details."""
    by_subject: dict[str, str] = {}
    for phrase in (*new, *old):
        by_subject.setdefault(subject_of(phrase), phrase)
    return list(by_subject.values())
