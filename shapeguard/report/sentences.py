"""The sentences around the changes, which every format for people shares."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from shapeguard.commands.bisect import Bisection
from shapeguard.commands.diff import Diff
from shapeguard.core.case import Case
from shapeguard.core.comparison import Comparison, Culprit, SearchResult, Status
from shapeguard.core.errors import Exit
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.report.causes import counted, listing

STATUSES: dict[Status, str] = {
    "changed": "changed",
    "same": "unchanged",
    "new": "without a golden",
    "missing": "without a config",
    "partial": "with layers that were not run",
    "unbuildable": "not compared for not building",
    "unfinished": "not finished",
}


def trouble(label: str, outcome: Build | Unfinished) -> str:
    """One line on a case that did not build."""
    if isinstance(outcome, Unfinished):
        return f"{label} was not checked: {outcome.reason}"
    assert outcome.snapshot.failure
    line = f"line {outcome.line}, " if outcome.line else ""
    hint = f" ({outcome.hint})" if outcome.hint else ""
    return f"{label} does not build: {line}{outcome.snapshot.failure!s}{hint}"


def exceptions(diff: Diff) -> Iterator[str]:
    """One line for each case that was not compared."""
    for item in diff.comparisons:
        yield from exceptions_of(item)


def exceptions_of(item: Comparison) -> Iterator[str]:
    sides = [side for side in (item.after, item.before) if side]
    if item.status == "new":
        yield f"{item.label} has no golden"
    elif item.status == "missing":
        yield f"{item.label} has a golden, but the config is gone"
    elif item.status == "unfinished":
        yield trouble(item.label, next(side for side in sides if isinstance(side, Unfinished)))
    elif item.status == "unbuildable":
        yield trouble(item.label, next(side for side in sides if isinstance(side, Build) and side.snapshot.failure))
    yield from not_run(item.label, [(gap.layer, gap.reason) for gap in item.gaps])


def not_run(label: str, layers: Sequence[tuple[str, str]]) -> Iterator[str]:
    """One line for each reason. `layers` are names with reasons."""
    by_reason = defaultdict(list)
    for name, reason in layers:
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield f"{label}: not run: {listing(names, 5)} ({reason})"


def values_note(cases: Iterable[Case | None]) -> Iterator[str]:
    """For a result in which nothing was found."""
    run = [bool(case.values) for case in cases if case]
    if not all(run):
        some = f" in {counted(run.count(False), 'case')}" * any(run)
        yield f"Values and sequence lengths were not compared{some}; --values does that."


def tally(diff: Diff) -> str:
    base = diff.base.label if isinstance(diff.base, Revision) else f"the goldens in {diff.base}"
    counts = Counter(item.status for item in diff.comparisons)
    parts = ", ".join(f"{counts[status]} {words}" for status, words in STATUSES.items() if counts[status])
    return f"From {base} to {diff.revision.label}, of {counted(len(diff.comparisons), 'case')}: {parts}."


def caveats(diff: Diff) -> Iterator[str]:
    yield from diff.remarks
    if not diff.having("changed"):
        yield from values_note(item.case for item in diff.having("same"))
    others = {
        _named(origin.environment)
        for origin in diff.origins.values()
        if any(diff.environment.get(name, version) != version for name, version in origin.environment.items())
    }
    if others:
        yield f"The goldens were recorded with {' and with '.join(sorted(others))}. This is {_named(diff.environment)}."


def _named(environment: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in sorted(environment.items()))


def accepting(diff: Diff) -> str | None:
    """The command, where there is something to accept."""
    return diff.accept if diff.exit_code == Exit.FOUND else None


def passed_over(files: list[str], most: int) -> Iterator[str]:
    if files:
        yield f"Passed over {counted(len(files), 'file')} with no network: {listing(files, most)}."


def stand_ins(outcomes: Iterable[Build | Unfinished | None]) -> Iterator[str]:
    used = Counter(name for outcome in outcomes if isinstance(outcome, Build) for name in outcome.stand_ins)
    if used:
        uses = (f"{name} in {counted(number, 'case')}" for name, number in sorted(used.items()))
        yield f"Stand-ins: {', '.join(uses)}."


def title(revision: Revision) -> str:
    if revision.kind == "commit":
        return f"{revision.label} ({revision.date}) {revision.subject}"
    return f"release {revision.release}" if revision.release else f"the uncommitted edits in {revision.label}"


def verdict(culprit: Culprit, most: int) -> Iterator[str]:
    """Which revision it was."""
    if not culprit.is_exact:
        yield f"First changed in one of {len(culprit.candidates)} revisions; all but the last cannot be tested:"
        shown = culprit.candidates if len(culprit.candidates) <= 4 * most else culprit.candidates[-4 * most :]
        if len(shown) < len(culprit.candidates):
            yield f"  {len(culprit.candidates) - len(shown)} from {culprit.candidates[0].label} on, and"
        yield from (f"  {title(revision)}" for revision in shown)
    else:
        yield f"First changed in {title(culprit.after)}"
    if culprit.after.release:
        old, new = (culprit.commits[revision] for revision in (culprit.before, culprit.after))
        yield (
            f"  {culprit.after.release} is commit {(new or 'unknown')[:9]}; "
            f"the release before, {culprit.before.release}, is commit {(old or 'unknown')[:9]}."
        )
        if old and new:
            yield f"  To find the commit, bisect {old[:9]} {new[:9]} in a clone of RETURNN."
    if culprit.on_good_branch:
        yield "  That is on GOOD's branch: BAD differs because it lacks this change."


def doubts(result: SearchResult, most: int) -> Iterator[str]:
    """What a search leaves open."""
    for case, revision in result.flaky.items():
        yield (
            f"{case.label} is flaky: it builds to different snapshots at {revision.label}, so nothing is blamed for "
            "it. Make the config deterministic."
        )
    yield from (f"{case.label} {why}" for case, why in result.unconfirmed.items())
    if result.untested:
        labels = listing([revision.label for revision in result.untested], most)
        yield f"{counted(len(result.untested), 'revision')} could not be tested: {labels}."


def nothing_found(result: Bisection) -> str | None:
    ends = result.ends
    if result.culprits or ends.having("changed"):
        return None
    if not ends.having("same"):
        return "No case could be compared at both ends, so there is nothing to bisect."
    both = f"{result.good.label} and {ends.revision.label}"
    cases = counted(len(ends.having("same")), "case")
    if result.trace.scanned:
        return f"No tested revision between {both} changes the {cases} compared."
    notices = any(item.changes for item in ends.comparisons)
    return (
        f"The ends agree: {both} do not differ in the {cases} compared. "
        + "There are notices, which --strict bisects. " * notices
        + "--scan finds changes that were undone between them."
    )
