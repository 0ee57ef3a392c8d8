"""Bisects the changes of a diff, each from the revision that its old side was built at."""

import dataclasses
from collections import defaultdict

from shapeguard.bisect.evidence import Key
from shapeguard.commands.culprits import Culprit, Trace, trace
from shapeguard.commands.diff import Diff
from shapeguard.commands.session import Session
from shapeguard.compare import Selection
from shapeguard.compare.cases import Comparison, compared
from shapeguard.core.case import Case
from shapeguard.core.errors import ShapeguardError, SwappedError, UsageError
from shapeguard.revisions import Revision


def traced(session: Session, diff: Diff, selection: Selection) -> Diff:
    """A change that cannot be bisected is a change all the same, so it gets a reason and raises no error."""
    groups: dict[str | None, list[Comparison]] = defaultdict(list)
    for item in diff.having("changed"):
        groups[_start(diff, item)].append(item)
    found = Trace()
    for start, items in groups.items():
        try:
            part = _bisect(session, start, diff.revision, items, selection)
        except ShapeguardError as error:
            why = f"its golden is from {start}, a later revision" if isinstance(error, SwappedError) else error
            part = Trace(unconfirmed={item.case: f"could not be bisected: {why}" for item in items if item.case})
        found = Trace(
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


def _bisect(session: Session, start: str | None, bad: Revision, items: list[Comparison], selection: Selection) -> Trace:
    if start is None:
        raise UsageError("the manifest names no commit or release for its golden. Use `shapeguard bisect GOOD BAD`.")
    good = session.sources.resolve(start)
    session.runner.start_search()
    (befores,) = session.runner.require([(good, [item.case for item in items if item.case])])
    ends = []
    unexplained: dict[Case, str] = {}
    for item in items:
        assert item.case and item.after
        # Both ends are built here and now, as the config or the environment may have changed since the golden.
        end = compared(item.case, befores[item.case], item.after, selection)
        shown = set(map(Key.of, end.changes))
        others = [change for change in item.changes if selection.counts(change) and Key.of(change) not in shown]
        if end.status == "unfinished":
            unexplained[item.case] = f"could not be bisected: it could not be built at {good.label}"
        elif others:
            unexplained[item.case] = (
                f"differs from its golden also at {good.label}, where that was recorded: "
                "the config, the settings or the environment have changed"
            )
        ends.append(end)
    if not any(end.status == "changed" for end in ends):
        return Trace(unconfirmed=unexplained)
    found = trace(session, session.sources.span(good, bad), ends, selection)
    return dataclasses.replace(found, unconfirmed=unexplained | found.unconfirmed)


def _merged(known: list[Culprit], fresh: list[Culprit]) -> list[Culprit]:
    by_revision: dict[tuple[Revision, ...], Culprit] = {}
    for culprit in (*known, *fresh):
        first = by_revision.get(tuple(culprit.candidates), culprit)
        by_revision[tuple(culprit.candidates)] = dataclasses.replace(first, changes=first.changes | culprit.changes)
    return sorted(by_revision.values(), key=lambda culprit: culprit.after.date or "9") if known else fresh
