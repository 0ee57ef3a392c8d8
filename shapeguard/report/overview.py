"""Works out what the reports of `diff` and `bisect` have in common, so that each format is written once for both."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from shapeguard.core.case import Case
from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, Culprit, Impact, SearchResult
from shapeguard.core.errors import Exit
from shapeguard.core.results import Bisection, Diff
from shapeguard.report import differences, searches, sentences
from shapeguard.report.causes import Cause, group_causes
from shapeguard.report.impact import CaseImpact, impact_line, impact_of
from shapeguard.report.plain import counted


@dataclass(frozen=True)
class Section:
    """The changes that one culprit made, or without a culprit those that were not traced."""

    culprit: Culprit | None
    cases: list[tuple[str, list[Change]]]
    strict: bool
    impacts: dict[str, str]
    """The impact of these changes in each case, by its label."""

    @cached_property
    def causes(self) -> list[list[Cause]]:
        """The groups of causes. Notices are among them only if they count, or if there is nothing else."""
        groups = group_causes(self.cases, self.strict)
        return [group for group in groups if self.strict or not group[0].is_notice] or groups


class Overview:
    def __init__(self, result: Diff | Bisection) -> None:
        self.diff = diff = result.ends if isinstance(result, Bisection) else result
        self.search = search = result.search or SearchResult()
        self.strict = diff.selection.strict
        self.sections: list[Section] = []
        self._culprits: dict[Case | None, list[Culprit]] = {}
        for culprit in search.culprits:
            cases = [(case.label, changes) for case, changes in culprit.changes.items()]
            impacts = {case.label: impact_line([item]) for case, item in _impacts_of(culprit)}
            self.sections.append(Section(culprit, cases, self.strict, impacts))
            for case in culprit.changes:
                self._culprits.setdefault(case, []).append(culprit)
        untraced = [
            item for item in diff.comparisons if item.case not in self._culprits or item.case in search.unconfirmed
        ]
        rest = [(item.label, item.changes) for item in untraced if item.changes]
        # Beside culprits, mere notices get no section.
        if rest and (any(item.status == "changed" for item in untraced) or search.unconfirmed or not self.sections):
            impacts = {item.label: impact_of(item) for item in untraced if item.changes}
            self.sections.append(Section(None, rest, self.strict, impacts))
        self.state: Literal["passed", "changed", "unfinished"] = "unfinished"
        if diff.exit_code == Exit.FOUND or (search.culprits and not diff.unfinished):
            self.state = "changed"
        elif diff.exit_code == Exit.OK and result.exit_code != Exit.UNFINISHED:
            self.state = "passed"

    def warnings(self, most: int = 10) -> list[str]:
        """Return a line for everything that was not checked."""
        cases = (line for item in self.diff.comparisons for line in sentences.not_compared(item))
        return [*cases, *searches.bisect_warnings(self.search, most)]

    @property
    def impact(self) -> str:
        """The line that leads a report."""
        return f"Impact: {impact_line(map(self.case_impact, self.diff.comparisons))}."

    @property
    def outputs(self) -> list[str]:
        """Say what becomes of the outputs of the cases that ran on the user's checkpoint or inputs."""
        return [line for item in self.diff.comparisons for line in differences.of_outputs(item)]

    @property
    def has_one_impact(self) -> bool:
        """Whether the leading line says all, as there is one case and at most one culprit."""
        return len(self.diff.comparisons) == 1 and len(self.sections) <= 1

    @property
    def headline(self) -> str:
        parts = ["Could not finish"] if self.state == "unfinished" else []
        if changed := sum(item.status == "changed" or item.case in self._culprits for item in self.diff.comparisons):
            parts.append(f"{counted(changed, 'case')} changed")
        if unmatched := len(self.diff.having("new", "missing")):
            parts.append(f"{counted(unmatched, 'case')} without a golden or a config")
        return "; ".join(parts) or "No change"

    @property
    def general_failure(self) -> str | None:
        """Why the run could not finish, if that is not due to single cases."""
        if self.state != "unfinished" or self.diff.unfinished:
            return None
        return next(searches.bisect_warnings(self.search, 10), "No case could be compared.")

    def fix_line(self, config: str) -> list[str]:
        return sentences.fix_lines(filter(None, [self.diff.fix_commands.get(config)]), 1)

    def culprits_of(self, item: Comparison) -> list[Culprit]:
        return self._culprits.get(item.case, [])

    def case_impact(self, item: Comparison) -> CaseImpact:
        """Return the impact between the ends, or else that of the first change that was undone on the way."""
        undone = (dict(_impacts_of(culprit))[item.case] for culprit in self.culprits_of(item) if item.case)
        own = CaseImpact(item.impact, item.changes)
        return own if item.status == "changed" else next(undone, own)

    def changes_of(self, item: Comparison) -> list[Change]:
        """Return the changes between the ends, or else those that were undone on the way."""
        undone = (change for culprit in self.culprits_of(item) if item.case for change in culprit.changes[item.case])
        return item.changes if item.status == "changed" else list(undone) or item.changes


def _impacts_of(culprit: Culprit) -> Iterator[tuple[Case, CaseImpact]]:
    return ((case, CaseImpact(culprit.impacts.get(case, Impact()), culprit.changes[case])) for case in culprit.changes)
