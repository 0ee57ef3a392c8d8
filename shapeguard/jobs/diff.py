import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from shapeguard.cases import Case
from shapeguard.compare import Change, Gap, Selection, compare, gaps
from shapeguard.corpus import is_part
from shapeguard.discovery import Corpus
from shapeguard.errors import UnfinishedError, UntestableError, UsageError
from shapeguard.files import absolute
from shapeguard.golden import Goldens, Slot
from shapeguard.jobs.session import Session, no_network
from shapeguard.runner import Build, Unfinished
from shapeguard.sources import Revision

Status = Literal["same", "changed", "new", "missing", "partial", "unbuildable", "unfinished"]


@dataclass(frozen=True)
class Comparison:
    config: str
    mode: str
    status: Status
    changes: list[Change] = field(default_factory=list)
    before: Build | Unfinished | None = None
    after: Build | Unfinished | None = None
    case: Case | None = None
    """None for a golden whose config is gone."""
    gaps: list[Gap] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.config} ({self.mode})"

    @property
    def builds_on_one_side(self) -> bool:
        return sum(isinstance(side, Build) and not side.snapshot.failure for side in (self.before, self.after)) == 1


@dataclass(frozen=True)
class Diff:
    base: Revision | Path
    """The old side: a revision, or the folder of goldens."""
    revision: Revision
    comparisons: list[Comparison]
    passed_over: list[str]
    strict: bool

    def having(self, *statuses: Status) -> list[Comparison]:
        return [item for item in self.comparisons if item.status in statuses]

    @property
    def left_open(self) -> list[Comparison]:
        """The cases that we or the environment kept from being compared, as against those that fail on both sides."""
        partial = [item for item in self.having("partial") if any(gap.one_sided for gap in item.gaps)]
        return self.having("unfinished") + partial


def against_revision(
    session: Session,
    configs: Sequence[str],
    base: Revision,
    revision: Revision,
    selection: Selection,
    base_overrides: Mapping[str, str] | None = None,
) -> Diff:
    corpus = session.corpus(configs)

    def sides(cases: list[Case]) -> dict[Case, tuple[Build | Unfinished, Build | Unfinished]]:
        olds = [case.overridden(base_overrides or {}) for case in cases]
        try:
            before = session.runner.require(base, olds)
        except UntestableError as error:
            # Only the new side may be skipped by whoever is bisecting with this command.
            raise UnfinishedError(str(error)) from None
        after = session.runner.require(revision, cases)
        return {case: (before[old], after[case]) for case, old in zip(cases, olds, strict=True)}

    cases = [
        case.insisted() if any(map(_is_passed_over, pair)) else case
        for case, pair in sides(corpus.cases).items()
        if not all(map(_is_passed_over, pair))
    ]
    comparisons = [compared(case, *pair, selection) for case, pair in sides(cases).items()]
    _check_subject(comparisons, corpus, selection)
    return Diff(base, revision, comparisons, corpus.without(cases), selection.strict)


def against_goldens(
    session: Session, configs: Sequence[str], golden: Path | None, revision: Revision, selection: Selection
) -> Diff:
    goldens = session.goldens(golden)
    corpus = session.corpus(configs)
    if not goldens.exists:
        raise UsageError(
            f"{goldens.folder} holds no goldens. Write them with `shapeguard record`, or compare with --base REV."
        )
    recorded = goldens.read(goldens.slot(case).name for case in corpus.cases)
    wanted = _in_recorded_modes(corpus.cases, goldens, list(recorded))
    cases = [
        case.insisted() if _is_passed_over(outcome) else case
        for case, outcome in session.runner.require(revision, wanted).items()
        if not _is_passed_over(outcome) or goldens.slot(case) in recorded
    ]
    comparisons = []
    for case, outcome in session.runner.require(revision, cases).items():
        snapshot = recorded.get(goldens.slot(case))
        comparisons.append(compared(case, Build(snapshot) if snapshot else None, outcome, selection))
    comparisons += _missing(corpus, goldens, everywhere=not configs)
    _check_subject(comparisons, corpus, selection)
    return Diff(goldens.folder, revision, comparisons, corpus.without(cases), selection.strict)


def _check_subject(comparisons: list[Comparison], corpus: Corpus, selection: Selection) -> None:
    """Neither an empty folder nor a misspelt `--layer` may read as "no change"."""
    if not comparisons:
        raise no_network(corpus)
    sides = (side for item in comparisons for side in (item.before, item.after) if isinstance(side, Build))
    names = {layer.name for side in sides for layer in side.snapshot.layers}
    if selection.kind in ("values", "lengths") and not any(item.case and item.case.values for item in comparisons):
        raise UsageError(f"--kind {selection.kind} needs the networks to be run. Add --values.")
    if selection.layer and names and selection.layer not in names:
        raise UsageError(f"no case has a layer {selection.layer!r}. `shapeguard show CONFIG` lists the names.")


def _is_passed_over(outcome: Build | Unfinished) -> bool:
    return isinstance(outcome, Build) and outcome.snapshot.passed_over


def compared(
    case: Case, before: Build | Unfinished | None, after: Build | Unfinished, selection: Selection
) -> Comparison:
    changes: list[Change] = []
    unrun: list[Gap] = []
    status: Status
    if isinstance(before, Unfinished) or isinstance(after, Unfinished):
        status = "unfinished"
    elif before is None:
        status = "new"
    elif before.snapshot.failure and after.snapshot.failure:
        status = "unbuildable"
    else:
        found = compare(before.snapshot, after.snapshot, selection.tolerance)
        unrun = gaps(before.snapshot, after.snapshot) if case.values else []
        changes = selection.narrow(found)
        if any(map(selection.counts, changes)):
            status = "changed"
        elif before.snapshot.failure or after.snapshot.failure:
            status = "unbuildable"
        else:
            status = "same" if all(gap.harmless for gap in unrun) else "partial"
    return Comparison(case.config.name, case.mode, status, changes, before, after, case, unrun)


def _in_recorded_modes(cases: list[Case], goldens: Goldens, recorded: list[Slot]) -> list[Case]:
    """Where nobody has named modes, a config that has a golden is compared in the modes that it was recorded in."""
    modes = defaultdict(set)
    for slot in recorded:
        modes[slot.name].add(slot.case)
    by_default = {case.config for case in cases if not case.asked_for}
    wanted = []
    for case in cases:
        held = modes[goldens.slot(case).name]
        if case.config not in by_default or not held or case.mode in held:
            wanted.append(case)
        if not case.asked_for and "eval" in held:
            wanted.append(dataclasses.replace(case, mode="eval", asked_for=True))
    return wanted


def _missing(corpus: Corpus, goldens: Goldens, everywhere: bool) -> list[Comparison]:
    """The goldens whose config is gone, or is no network any more, in the folders that were asked about."""
    present = {goldens.slot(case).name for case in corpus.cases}
    no_networks = {absolute(name) for name in corpus.passed_over}
    folders = [scope for scope in corpus.scopes if isinstance(scope, Path)]
    parts = [scope for scope in corpus.scopes if isinstance(scope, str)]
    gone = []
    for name in set(goldens.names()) - present:
        config = goldens.config_of(name)
        if isinstance(config, str):
            is_gone = any(is_part(config, part) for part in parts)
        else:
            asked = any(place.is_relative_to(folder) for place in goldens.places(name) for folder in folders)
            is_gone = (everywhere or asked) and (config in no_networks or not config.exists())
        if is_gone:
            gone.append(name)
    return [
        Comparison(_shown(goldens.config_of(name)), case.rpartition(":")[2], "missing")
        for name, case in sorted(goldens.read(gone))
    ]


def _shown(config: Path | str) -> str:
    inside = isinstance(config, Path) and config.is_relative_to(Path.cwd())
    return os.path.relpath(config) if inside else str(config)
