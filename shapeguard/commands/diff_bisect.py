"""`diff --bisect`: bisects each change from the revision at which its old side was built."""

from collections import defaultdict
from dataclasses import replace

from shapeguard.bisect.culprits import find_culprits
from shapeguard.commands.session import Session
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import Case
from shapeguard.core.change import ChangeKey, Selection
from shapeguard.core.comparison import Comparison, Culprit, SearchResult
from shapeguard.core.errors import ShapeguardError, SwappedError, UsageError
from shapeguard.core.results import Diff
from shapeguard.core.revision import Revision
from shapeguard.examine.examiner import Side
from shapeguard.probe.protocol.messages import Build


def bisect_changes(session: Session, diff: Diff) -> SearchResult:
    """Find the culprits. A change that cannot be bisected is still a change, so it gets a reason and no error."""
    groups: dict[str | None, dict[Case, Comparison]] = defaultdict(dict)
    for item in diff.having("changed"):
        assert item.case
        groups[diff.base_spec(item.case)][item.case] = item
    found = SearchResult()
    for start, comparisons in groups.items():
        try:
            part = _bisect(session, start, diff, comparisons)
        except ShapeguardError as error:
            why = f"its golden is from {start}, a later revision" if isinstance(error, SwappedError) else error
            part = SearchResult(unconfirmed=dict.fromkeys(comparisons, f"could not be bisected: {why}"))
        culprits = _merged(found.culprits, part.culprits)
        reasons = found.reasons | part.reasons
        found = SearchResult(
            culprits, found.flaky | part.flaky, found.unconfirmed | part.unconfirmed, list(reasons), reasons=reasons
        )
    return found


def _bisect(session: Session, start: str | None, diff: Diff, comparisons: dict[Case, Comparison]) -> SearchResult:
    if start is None:
        raise UsageError("its golden names no commit or release. Use `shapeguard bisect GOOD BAD`.")
    good, selection = session.resolver.resolve(start), diff.selection
    # Both ends are built here and now, as the config or the environment may have changed since the golden.
    befores, afters = session.runner.require([(good, comparisons), (diff.revision, comparisons)], reusing=True)
    pairs = [(Side(good, case, befores[case]), Side(diff.revision, case, afters[case])) for case in comparisons]
    ends = session.examiner.compare(pairs, selection)
    unexplained: dict[Case, str] = {}
    for (case, item), end in zip(comparisons.items(), ends, strict=True):
        # Where a difference starts inside the tolerance, a golden can only estimate.
        counted = {change.key for change in item.changes if selection.counts(change) and not change.is_slight}
        if end.status == "unfinished":
            unexplained[case] = f"could not be bisected: it could not be built at {good.label}"
        elif end.in_float64 and end.status != "changed":
            unexplained[case] = f"differs from {good.label} by rounding alone: the two agree in float64"
        elif not end.in_float64 and (missed := counted - {change.key for change in end.changes}):
            unexplained[case] = _why_not_shown(item, missed, good, selection)
    if not any(end.status == "changed" for end in ends):
        return SearchResult(unconfirmed=unexplained)
    span = session.resolver.span(good, diff.revision)
    found = find_culprits(session.runner, session.resolver, session.examiner, span, ends, selection)
    return replace(found, unconfirmed=unexplained | found.unconfirmed)


def _why_not_shown(item: Comparison, missed: set[ChangeKey], good: Revision, selection: Selection) -> str:
    """Say why changes against a golden are no changes against the revision that it was recorded at."""
    assert isinstance(item.before, Build) and isinstance(item.after, Build)
    recorded = replace(item.before.snapshot, last_working=None)
    if missed.isdisjoint(change.key for change in compare(recorded, item.after.snapshot, selection.tolerance)):
        return (
            f"also differs from what it gave before it failed at {good.label}: "
            "run `shapeguard bisect` from a revision at which it worked"
        )
    return (
        f"differs from its golden even at {good.label}, where it was recorded: "
        "the config, the settings or the environment have changed"
    )


def _merged(known: list[Culprit], fresh: list[Culprit]) -> list[Culprit]:
    by_revision: dict[tuple[Revision, ...], Culprit] = {}
    for culprit in (*known, *fresh):
        first = by_revision.get(tuple(culprit.candidates), culprit)
        changes, impacts = first.changes | culprit.changes, first.impacts | culprit.impacts
        by_revision[tuple(culprit.candidates)] = replace(first, changes=changes, impacts=impacts)
    return sorted(by_revision.values(), key=lambda culprit: culprit.after.date or "9") if known else fresh
