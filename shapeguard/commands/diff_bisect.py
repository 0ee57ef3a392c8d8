"""Bisects the changes of a diff, each from the revision that its old side was built at."""

import dataclasses
from collections import defaultdict

from shapeguard.commands.culprits import trace
from shapeguard.commands.diff import Diff
from shapeguard.commands.session import Session
from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Comparison, Culprit, SearchResult
from shapeguard.core.errors import ShapeguardError, SwappedError, UsageError
from shapeguard.core.revision import Revision


def traced(session: Session, diff: Diff, selection: Selection) -> Diff:
    """A change that cannot be bisected is a change all the same, so it gets a reason and raises no error."""
    groups: dict[str | None, list[Comparison]] = defaultdict(list)
    for item in diff.having("changed"):
        groups[_start(diff, item)].append(item)
    found = SearchResult()
    for start, items in groups.items():
        try:
            part = _bisect(session, start, diff.revision, items, selection)
        except ShapeguardError as error:
            why = f"its golden is from {start}, a later revision" if isinstance(error, SwappedError) else error
            part = SearchResult(unconfirmed={item.case: f"could not be bisected: {why}" for item in items if item.case})
        found = SearchResult(
            _merged(found.culprits, part.culprits), found.flaky | part.flaky, found.unconfirmed | part.unconfirmed
        )
    return dataclasses.replace(diff, trace=found)


def _start(diff: Diff, item: Comparison) -> str | None:
    if isinstance(diff.base, Revision):
        return diff.base.spec
    origin = diff.origins.get(item.case) if item.case else None
    if origin is None:
        return None
    # What a working tree or an installed package held is gone. The commit below it is the nearest thing.
    return origin.commit if origin.revision in ("worktree", "installed") else origin.revision


def _bisect(
    session: Session, start: str | None, bad: Revision, items: list[Comparison], selection: Selection
) -> SearchResult:
    if start is None:
        raise UsageError("the manifest names no commit or release for its golden. Use `shapeguard bisect GOOD BAD`.")
    good = session.resolver.resolve(start)
    session.runner.start_search()
    (befores,) = session.runner.require([(good, [item.case for item in items if item.case])])
    ends = []
    unexplained: dict[Case, str] = {}
    for item in items:
        assert item.case and item.after
        # Both ends are built here and now, as the config or the environment may have changed since the golden.
        end = compare_case(item.case, befores[item.case], item.after, selection)
        shown = {change.key for change in end.changes}
        others = [change for change in item.changes if selection.counts(change) and change.key not in shown]
        if end.status == "unfinished":
            unexplained[item.case] = f"could not be bisected: it could not be built at {good.label}"
        elif others:
            unexplained[item.case] = (
                f"differs from its golden also at {good.label}, where that was recorded: "
                "the config, the settings or the environment have changed"
            )
        ends.append(end)
    if not any(end.status == "changed" for end in ends):
        return SearchResult(unconfirmed=unexplained)
    found = trace(session, session.resolver.span(good, bad), ends, selection)
    return dataclasses.replace(found, unconfirmed=unexplained | found.unconfirmed)


def _merged(known: list[Culprit], fresh: list[Culprit]) -> list[Culprit]:
    by_revision: dict[tuple[Revision, ...], Culprit] = {}
    for culprit in (*known, *fresh):
        first = by_revision.get(tuple(culprit.candidates), culprit)
        by_revision[tuple(culprit.candidates)] = dataclasses.replace(first, changes=first.changes | culprit.changes)
    return sorted(by_revision.values(), key=lambda culprit: culprit.after.date or "9") if known else fresh
