"""Works out what the reports of `diff` and `bisect` have in common, so that each format is written once for both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from shapeguard.core.case import Case
from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, Culprit, Impact, SearchResult
from shapeguard.core.errors import Exit
from shapeguard.core.results import Bisection, Diff
from shapeguard.core.revision import Revision
from shapeguard.report import differences, searches, sentences
from shapeguard.report.causes import Finding, group_causes, groups_that_count
from shapeguard.report.impact import CaseImpact, impact_line, impact_of
from shapeguard.report.links import urls_of
from shapeguard.report.plain import EVERY_ITEM, counted
from shapeguard.report.tally import ENDINGS, Ending, predicate, tally


@dataclass(frozen=True)
class Section:
    """The changes that one culprit made, or without a culprit those that were not traced."""

    culprit: Culprit | None
    cases: dict[str, list[Change]]
    strict: bool
    impacts: dict[str, str]
    """The impact of these changes in each case, by its label."""

    @cached_property
    def groups(self) -> list[list[Finding]]:
        undoings = self.culprit.undoings if self.culprit else ()
        return group_causes(self.cases.items(), self.strict, self.impacts, undoings)

    @property
    def shown_groups(self) -> list[list[Finding]]:
        """Notices are among them only if they count, or if there is nothing else."""
        return groups_that_count(self.groups, self.strict) or self.groups


class Overview:
    def __init__(self, result: Diff | Bisection) -> None:
        self.diff = diff = result.ends if isinstance(result, Bisection) else result
        self.search = search = result.search or SearchResult()
        self.strict = diff.selection.strict
        self.sections: list[Section] = []
        self._culprits: dict[Case | None, list[Culprit]] = {}
        for culprit in search.culprits:
            cases = {case.label: changes for case, changes in culprit.changes.items()}
            impacts = {case.label: _impact_of_culprit(culprit, case) for case in culprit.changes}
            self.sections.append(Section(culprit, cases, self.strict, impacts))
            for case in culprit.changes:
                self._culprits.setdefault(case, []).append(culprit)
        untraced = [item for item in diff.comparisons if item.changes and self._is_untraced(item)]
        # Beside culprits, mere notices get no section.
        if untraced and (any(item.status == "changed" for item in untraced) or search.unconfirmed or not self.sections):
            impacts = {item.label: impact_of(item) for item in untraced}
            self.sections.append(Section(None, {item.label: item.changes for item in untraced}, self.strict, impacts))
        self.state: Literal["passed", "changed", "unfinished"] = "unfinished"
        if diff.exit_code == Exit.FOUND or (search.culprits and not diff.unfinished):
            self.state = "changed"
        elif diff.exit_code == Exit.OK and result.exit_code != Exit.UNFINISHED:
            self.state = "passed"

    def _is_untraced(self, item: Comparison) -> bool:
        return item.case not in self._culprits or item.case in self.search.unconfirmed

    def warnings(self, most: int = 10) -> list[str]:
        """Return a line for everything that was not checked."""
        whole = most == EVERY_ITEM
        cases = (line for item in self.diff.comparisons for line in self.warnings_of(item, whole))
        return [*cases, *searches.untested(self.search, most, whole)]

    def warnings_of(self, item: Comparison, whole: bool = False) -> list[str]:
        return [*sentences.not_compared(item, whole), *searches.untraced(self.search, item.case)]

    @cached_property
    def endings(self) -> dict[Ending, list[Comparison]]:
        """The cases by how they came out."""
        found = {key: [item for item in self.diff.comparisons if self.ending_of(item) == key] for key in ENDINGS}
        return {key: items for key, items in found.items() if items}

    def ending_of(self, item: Comparison) -> Ending:
        return "undone" if item.status == "same" and self.culprits_of(item) else item.status

    @property
    def tally(self) -> str:
        return tally(self.diff, self.endings)

    @property
    def impact(self) -> str:
        """The line that leads a report."""
        return self.impact_in(self.diff.comparisons)

    def impact_in(self, items: Sequence[Comparison]) -> str:
        is_undone = any(item.status != "changed" and self.culprits_of(item) for item in items)
        is_changed = any(item.status == "changed" for item in items)
        when = ", with the changes that were undone" if is_changed else ", until the change was undone"
        return f"Impact{when if is_undone else ''}: {impact_line(map(self._overall_impact, items))}."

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
        for ending in (ending for ending in self.endings if ending in ("changed", "undone")):
            parts.append(f"{counted(len(self.endings[ending]), 'case')} {predicate(ending, self.endings[ending])}")
        others = (item for item in self.diff.comparisons if item.status not in ("changed", "same"))
        if on_the_way := sum(item.case in self._culprits for item in others):
            parts.append(f"{counted(on_the_way, 'case')} changed on the way")
        if unmatched := len(self.diff.having("new", "missing")):
            parts.append(f"{counted(unmatched, 'case')} without a golden or a config")
        return "; ".join(parts) or "No change"

    @property
    def general_failure(self) -> str | None:
        """Why the run could not finish, if that is not due to single cases."""
        if self.state != "unfinished" or self.diff.unfinished:
            return None
        untraced = (line for item in self.diff.comparisons for line in searches.untraced(self.search, item.case))
        return next(untraced, None) or next(searches.untested(self.search, 10), "No case could be compared.")

    @cached_property
    def urls(self) -> dict[str, str]:
        """The page of each commit and release, by the words that reports call it by."""
        ends = [
            self.diff.revision,
            *self.diff.recorded_at,
            *([self.diff.base] if isinstance(self.diff.base, Revision) else []),
        ]
        named = (item for culprit in self.search.culprits for item in (culprit.before, *culprit.candidates))
        return urls_of([*ends, *named, *self.search.untested, *self.search.scanned])

    @property
    def timeline(self) -> list[tuple[Revision, str, int | None]]:
        """Each revision of a scan, with its state, and for a culprit the number of its section."""
        states = dict.fromkeys(self.search.affected, "affected") | dict.fromkeys(self.search.untested, "untested")
        sections = {
            item.culprit.after: index for index, item in reversed(list(enumerate(self.sections))) if item.culprit
        }
        return [(revision, states.get(revision, "clear"), sections.get(revision)) for revision in self.search.scanned]

    def fix_line(self, config: str) -> list[str]:
        return sentences.fix_lines(filter(None, [self.diff.fix_commands.get(config)]), 1)

    def culprits_of(self, item: Comparison) -> list[Culprit]:
        return self._culprits.get(item.case, [])

    def sections_of(self, item: Comparison) -> list[Section]:
        """Return the sections that have changes of this case, with those alone."""
        return [
            replace(section, cases={item.label: section.cases[item.label]})
            for section in self.sections
            if item.label in section.cases
        ]

    def _overall_impact(self, item: Comparison) -> CaseImpact:
        """Return the impact between the ends, or else that of all the changes on the way."""
        if item.status == "changed" or not (item.case and self.culprits_of(item)):
            return CaseImpact(item.impact, item.changes)
        impacts, changes = zip(*(_case_impact(culprit, item.case) for culprit in self.culprits_of(item)), strict=True)
        worst = (max(found, key=(False, None, True).index) for found in zip(*impacts, strict=True))
        return CaseImpact(Impact(*worst), [change for own in changes for change in own])


def _case_impact(culprit: Culprit, case: Case) -> CaseImpact:
    return CaseImpact(culprit.impacts.get(case, Impact()), culprit.changes[case])


def _impact_of_culprit(culprit: Culprit, case: Case) -> str:
    undoings = [item for item in culprit.undoings if item.case == case]
    if restoring := next((item for item in undoings if item.is_as_before), None):
        return f"all that was compared is as before {searches.name_of(restoring.earlier)}"
    impact = impact_line([_case_impact(culprit, case)])
    return f"against {culprit.before.label}, {impact}" if undoings else impact
