"""The result of each command, as plain data with its exit code."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from shapeguard.core.case import Case
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Comparison, Culprit, SearchResult, Status, is_built
from shapeguard.core.errors import Exit
from shapeguard.core.revision import Move, Origin, Revision, names_editable_files
from shapeguard.probe.protocol.messages import Build, Trial, Unfinished


@dataclass
class LeftOut:
    """What a command found and did not build or compare."""

    no_network: list[str] = field(default_factory=list)
    """Files in folders that define no network."""
    no_framework: list[str] = field(default_factory=list)
    install_command: str = ""
    """Built-in configs whose framework is absent, and the command that installs it."""
    other_modes: list[Case] = field(default_factory=list)
    """Cases whose golden has only other modes."""
    model_files: list[str] = field(default_factory=list)
    """Those that a command for RETURNN configs has found."""
    newer_builtins: int = 0
    """How many built-in cases are newer than the goldens of the others."""


@dataclass(frozen=True)
class Builds:
    """The cases at one revision. This is the result of `show`."""

    revision: Revision
    outcomes: dict[Case, Build | Unfinished]
    left_out: LeftOut

    @property
    def exit_code(self) -> Exit:
        if any(isinstance(outcome, Unfinished) for outcome in self.outcomes.values()):
            return Exit.UNFINISHED
        return Exit.OK if all(map(is_built, self.outcomes.values())) else Exit.FOUND


@dataclass(frozen=True)
class Recording:
    builds: Builds
    folder: Path
    comparisons: list[Comparison]
    """Each case that was written, against the golden that it had."""
    without_values: list[Case]
    """The cases whose goldens had values until now."""
    pruned: list[str]
    orphans: list[str]
    """The configs that are gone: those whose goldens were removed, and those whose goldens stay."""
    strict: bool
    unguarded: list[Case] = field(default_factory=list)
    kept: list[Case] = field(default_factory=list)
    """The cases that built and now fail or are gone: those that were recorded so, and those whose goldens stay."""

    @property
    def exit_code(self) -> Exit:
        return self.builds.exit_code


class CodeNotRun(NamedTuple):
    """Changed lines of one function that no case has run."""

    file: str
    function: str
    """Empty for code outside of functions."""
    lines: tuple[int, ...]
    """Empty for a file that is not Python."""

    def __str__(self) -> str:
        starts = [line for line in self.lines if line - 1 not in self.lines]
        ends = [line for line in self.lines if line + 1 not in self.lines]
        runs = ",".join(
            f"{start}-{end}" if end > start else str(start) for start, end in zip(starts, ends, strict=True)
        )
        return self.file + (f":{runs}" if runs else "") + (f" ({self.function})" if self.function else "")


@dataclass(frozen=True)
class Diff:
    base: Revision | Path
    """The old side: a revision, or the folder of goldens."""
    revision: Revision
    comparisons: list[Comparison]
    left_out: LeftOut
    selection: Selection
    origins: dict[Case, Origin] = field(default_factory=dict)
    """Where each case's golden was recorded."""
    accept: str | None = None
    """The command that records the new side as the goldens, if there is something to accept."""
    search: SearchResult | None = None
    code_not_run: list[CodeNotRun] = field(default_factory=list)
    """It is filled only if some case is unchanged."""
    moves: list[Move] = field(default_factory=list)
    """The distributions that differ between two revisions, other than the packages under test."""
    fix_commands: dict[str, str] = field(default_factory=dict)
    """By the name of each changed config that `fix` can try, its command."""
    recorded_at: list[Revision] = field(default_factory=list)
    """The commits and releases of the `origins`, as far as they can be found."""
    to_add_values: str | None = None
    """If cases that have not changed have goldens without values, how to add those."""
    assumed_clone: str | None = None
    """The folder that these commands name in the place of the nightly job's own clone."""

    def base_spec(self, case: Case) -> str | None:
        """Return the name of the revision at which a case's old side was built, if that is known."""
        if isinstance(self.base, Revision):
            return self.base.spec
        origin = self.origins.get(case)
        if origin is None:
            return None
        # What a working tree or an installed package held is gone. The commit below it is the nearest thing.
        return origin.commit if names_editable_files(origin.revision) else origin.revision

    def having(self, *statuses: Status) -> list[Comparison]:
        return [item for item in self.comparisons if item.status in statuses]

    @property
    def changes(self) -> list[Change]:
        return [change for item in self.comparisons for change in item.changes]

    @property
    def culprits(self) -> list[Culprit]:
        return self.search.culprits if self.search else []

    @property
    def unused_packages(self) -> list[str]:
        """The packages under test that no case has imported, while some case has imported another."""
        builds = [side for item in self.comparisons for side in (item.before, item.after) if is_built(side)]
        unused = [set(side.unused_packages) for side in builds if side.loader and not side.unused_package]
        return sorted(set.intersection(*unused)) if unused else []

    @property
    def unfinished(self) -> list[Comparison]:
        return [item for item in self.comparisons if item.is_unfinished]

    @property
    def exit_code(self) -> Exit:
        if self.having("changed", "new", "missing") and not self.unfinished:
            return Exit.FOUND
        return Exit.OK if self.having("same") and not self.unfinished else Exit.UNFINISHED

    @property
    def git_bisect_exit_code(self) -> Exit:
        """The code for `git bisect run`. A case that stops building is skipped, unless that is the change sought."""
        if self.having("unfinished", "new", "missing"):
            return Exit.ABORT
        if any(self.selection.kind == "build" or item.changes[0].kind != "build" for item in self.having("changed")):
            return Exit.FOUND
        one_sided = self.unfinished or any(item.builds_on_one_side for item in self.comparisons)
        return Exit.SKIP if one_sided or not self.having("same") else Exit.OK


class Reduction(NamedTuple):
    case: Case
    culprit: Revision
    text: str | None
    """None if no standalone config shows the change. `reason` then says why."""
    layers: int = 0
    reason: str = ""


class BugReport(NamedTuple):
    """What an issue about a culprit needs besides its changes."""

    hunks: str
    """The part of the patch that touches the classes in which the changes arise."""
    files: list[str]
    link: str | None
    command: str
    """It reproduces the change."""


@dataclass(frozen=True)
class Bisection:
    good: Revision
    ends: Diff
    search: SearchResult
    revisions_built: int
    reduction: Reduction | None = None
    reduced_file: Path | None = None
    unwritten_log: Path | None = None
    bug_reports: list[BugReport] = field(default_factory=list)
    """One for each culprit, if they were asked for."""

    @property
    def culprits(self) -> list[Culprit]:
        return self.search.culprits

    @property
    def exit_code(self) -> Exit:
        """0 if every case was finished and every change traced to one revision, and 1 if there is no change."""
        compared = self.culprits or self.ends.having("same", "changed")
        unfinished = self.search.flaky or self.search.unconfirmed or self.ends.unfinished
        if not compared or unfinished or not all(culprit.is_exact for culprit in self.culprits):
            return Exit.UNFINISHED
        return Exit.OK if self.culprits else Exit.FOUND


class VersionStep(NamedTuple):
    version: int
    base: int
    """The nearest version before it at which the case builds."""
    comparison: Comparison

    @property
    def effect(self) -> Literal["unaffected", "changes", "rejected", "partial", "unfinished"]:
        item = self.comparison
        if not is_built(item.after):
            return "unfinished" if isinstance(item.after, Unfinished) else "rejected"
        return "changes" if item.status == "changed" else "partial" if item.status == "partial" else "unaffected"


class CaseUpgrade(NamedTuple):
    case: Case
    version: int | None
    """The config's own. None if the case does not build with it, and so has no steps."""
    steps: list[VersionStep]


@dataclass(frozen=True)
class Upgrade:
    builds: Builds
    cases: list[CaseUpgrade]
    strict: bool
    fix_commands: dict[str, str] = field(default_factory=dict)
    """By the name of each config that a version changes or rejects, the command that raises it to the newest."""

    @property
    def exit_code(self) -> Exit:
        effects = {step.effect for item in self.cases for step in item.steps}
        none_builds = all(item.version is None for item in self.cases)
        if self.builds.exit_code == Exit.UNFINISHED or "unfinished" in effects or none_builds:
            return Exit.UNFINISHED
        return Exit.FOUND if effects & {"changes", "rejected"} else Exit.UNFINISHED if "partial" in effects else Exit.OK


class LawResult(NamedTuple):
    case: Case
    trial: Trial
    accepted: str | None = None
    """For a violation, the reason for which the settings accept it."""


@dataclass(frozen=True)
class Check:
    builds: Builds
    results: list[LawResult]

    @property
    def violations(self) -> list[LawResult]:
        return [item for item in self.results if item.trial.outcome == "violated" and not item.accepted]

    @property
    def accepted(self) -> list[LawResult]:
        return [item for item in self.results if item.accepted]

    @property
    def handling(self) -> dict[str, dict[str, list[str]]]:
        """For each layer class, what it does with an `n_out` and an `out_type` that do not fit."""
        table: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for trial in (item.trial for item in self.results):
            for option, way in trial.handling.items():
                table[trial.layer_class][option] = sorted({way, *table[trial.layer_class].get(option, ())})
        return dict(sorted(table.items()))

    @property
    def exit_code(self) -> Exit:
        if self.builds.exit_code == Exit.UNFINISHED or all(item.trial.outcome == "not_tried" for item in self.results):
            return Exit.UNFINISHED
        return Exit.FOUND if self.violations else Exit.OK


class Find(NamedTuple):
    """A config that shows one kind of change in one layer class."""

    file: Path
    mode: str
    layers: int
    networks: int
    """How many of the generated networks showed it."""
    changes: list[Change]
    cause: Change


@dataclass(frozen=True)
class Fuzzing:
    good: Revision
    bad: Revision
    seed: int
    comparisons: list[Comparison]
    finds: list[Find]
    favoured: list[str]
    strict: bool

    @property
    def built(self) -> int:
        """The number of networks that build at both revisions."""
        return sum(is_built(item.before) and is_built(item.after) for item in self.comparisons)

    @property
    def exit_code(self) -> Exit:
        if any(item.status == "unfinished" for item in self.comparisons):
            return Exit.UNFINISHED
        return Exit.FOUND if self.finds else Exit.OK if self.built else Exit.UNFINISHED
