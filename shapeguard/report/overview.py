"""What the reports of `diff` and `bisect` have in common, so that each format is written once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from shapeguard.commands.bisect import Bisection
from shapeguard.commands.diff import Diff
from shapeguard.core.case import Case
from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, Culprit, SearchResult
from shapeguard.core.errors import Exit
from shapeguard.report import sentences as summary
from shapeguard.report.causes import Cause, counted, stories

State = Literal["passed", "changed", "unfinished"]


@dataclass(frozen=True)
class Group:
    """The changes that one revision made, or with no culprit those that were not traced."""

    culprit: Culprit | None
    cases: list[tuple[str, list[Change]]]
    strict: bool

    @cached_property
    def stories(self) -> list[list[Cause]]:
        """Notices only where there is nothing else."""
        told = stories(self.cases, self.strict)
        return [story for story in told if self.strict or not story[0].is_notice] or told


class Digest:
    def __init__(self, result: Diff | Bisection) -> None:
        self.diff = diff = result.ends if isinstance(result, Bisection) else result
        self.trace = trace = result.trace or SearchResult()
        self.groups = [
            Group(culprit, [(case.label, changes) for case, changes in culprit.changes.items()], diff.strict)
            for culprit in trace.culprits
        ]
        self._blamed: dict[Case | None, list[Culprit]] = {}
        for culprit in trace.culprits:
            for case in culprit.changes:
                self._blamed.setdefault(case, []).append(culprit)
        rest = [
            (item.label, item.changes)
            for item in diff.comparisons
            if item.changes and (item.case not in self._blamed or item.case in trace.unconfirmed)
        ]
        if (
            any(item.status == "changed" and item.case not in self._blamed for item in diff.comparisons)
            or trace.unconfirmed
            or not self.groups
        ):
            self.groups += [Group(None, rest, diff.strict)] * bool(rest)
        found = diff.exit_code == Exit.FOUND or (bool(trace.culprits) and not diff.left_open)
        self.state: State = "changed" if found else "passed" if diff.exit_code == Exit.OK else "unfinished"
        if self.state == "passed" and result.exit_code == Exit.UNFINISHED:
            self.state = "unfinished"
        self.doubts = [*summary.exceptions(diff), *summary.doubts(trace, 10)]

    @property
    def headline(self) -> str:
        changed = sum(item.status == "changed" or item.case in self._blamed for item in self.diff.comparisons)
        parts = [f"{counted(changed, 'case')} changed"] * bool(changed)
        if unmatched := len(self.diff.having("new", "missing")):
            parts.append(f"{counted(unmatched, 'case')} without a golden or a config")
        if self.state == "unfinished":
            return "; ".join(["Could not finish", *parts])
        return "; ".join(parts) or "No change"

    @property
    def obstacle(self) -> str:
        """Why the run could not finish, where no single case is left open."""
        return next(summary.doubts(self.trace, 10), "No case could be compared.")

    def culprits_of(self, item: Comparison) -> list[Culprit]:
        return self._blamed.get(item.case, [])

    def changes_of(self, item: Comparison) -> list[Change]:
        """Those between the ends, or else those that were undone on the way."""
        undone = (change for culprit in self.culprits_of(item) if item.case for change in culprit.changes[item.case])
        return item.changes if item.status == "changed" else list(undone) or item.changes
