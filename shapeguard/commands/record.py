import dataclasses
from dataclasses import dataclass, replace
from pathlib import Path

from shapeguard.commands.recorded import in_recorded_modes, orphans, recorded_corpus, shown
from shapeguard.commands.session import Configs, Session, no_network
from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case
from shapeguard.core.comparison import Comparison, is_passed_over
from shapeguard.core.errors import Exit
from shapeguard.core.revision import Origin, Revision
from shapeguard.golden.folder import Slot
from shapeguard.probe.protocol.messages import Build, Task, Unfinished
from shapeguard.probe.protocol.snapshot import Snapshot


@dataclass(frozen=True)
class Builds:
    """Cases at one revision."""

    revision: Revision
    outcomes: dict[Case, Build | Unfinished]
    passed_over: list[str]
    """Files that are no network."""
    remarks: list[str]

    @property
    def exit_code(self) -> Exit:
        finished = [outcome for outcome in self.outcomes.values() if isinstance(outcome, Build)]
        if len(finished) < len(self.outcomes):
            return Exit.UNFINISHED
        return Exit.FOUND if any(build.snapshot.failure for build in finished) else Exit.OK


def build(session: Session, configs: Configs, rev: str | None, *, task: Task = "snapshot") -> Builds:
    revision = session.resolver.resolve(rev)
    corpus = session.corpus(configs)
    real = _real(session.runner.require([(revision, corpus.cases)], task=task)[0])
    if not real:
        raise no_network(corpus)
    return Builds(revision, real, corpus.without(real), corpus.remarks())


def _real(outcomes: dict[Case, Build | Unfinished]) -> dict[Case, Build | Unfinished]:
    return {case: item for case, item in outcomes.items() if not is_passed_over(item)}


@dataclass(frozen=True)
class Recording:
    builds: Builds
    folder: Path
    comparisons: list[Comparison]
    """Each case that was written, against the golden that it had."""
    without_values: list[Case]
    """Those whose goldens had values until now."""
    pruned: list[str]
    orphans: list[str]
    """The configs that are gone: those whose goldens were removed, and those whose goldens stay."""
    strict: bool

    @property
    def exit_code(self) -> Exit:
        return self.builds.exit_code


def record(session: Session, configs: Configs, rev: str | None, golden: Path | None, *, prune: bool) -> Recording:
    """Write a golden for each case that built or failed to. One that we could not finish keeps its old golden."""
    goldens = session.goldens(golden)
    goldens.origins()
    corpus = recorded_corpus(session, configs, goldens)
    old = goldens.salvage(goldens.slot(case).name for case in corpus.cases)
    # What a golden holds stays up to date, unless it is ruled out: its modes, and its values.
    cases = [
        dataclasses.replace(case, values=True)
        if case.values is None and _has_values(old.get(goldens.slot(case)))
        else case
        for case in dict.fromkeys([*corpus.cases, *in_recorded_modes(corpus.cases, goldens, list(old))])
    ]
    revision, selection = session.resolver.resolve(rev), session.selection()
    (outcomes,) = session.runner.require([(revision, cases)])
    real = _real(outcomes)
    gone = orphans(corpus, goldens, everywhere=not configs)
    if not real and corpus.named and not (prune and gone):
        raise no_network(corpus)
    snapshots: dict[Slot, Snapshot | None] = {goldens.slot(case): None for case in outcomes if case not in real}
    comparisons = []
    for case, outcome in real.items():
        if isinstance(outcome, Build):
            before = old.get(goldens.slot(case))
            comparisons.append(compare_case(case, Build(before) if before else None, outcome, selection))
            # The last digits of values differ between machines, and are no reason to touch a file.
            stays = before and not comparisons[-1].changes and _rough(before) == _rough(outcome.snapshot)
            snapshots[goldens.slot(case)] = before if stays else outcome.snapshot
    origin = Origin(revision.spec, session.resolver.stated_commit(revision), revision.versions)
    names = [shown(goldens.config_of(name)) for name in gone]
    goldens.write(snapshots, origin, session.cache / "locks", remove=gone * prune)
    lost = [case for case in real if not case.values and _has_values(old.get(goldens.slot(case)))]
    builds = Builds(revision, real, corpus.without(real), corpus.remarks())
    return Recording(builds, goldens.folder, comparisons, lost, names * prune, names * (not prune), selection.strict)


def _has_values(snapshot: Snapshot | None) -> bool:
    return snapshot is not None and any(layer.values or layer.not_run for layer in snapshot.layers)


def _rough(snapshot: Snapshot) -> object:
    return snapshot.failure, [
        (replace(layer, values=None), layer.values and layer.values.seeded) for layer in snapshot.layers
    ]
