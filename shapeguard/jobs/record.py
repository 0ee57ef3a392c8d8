from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shapeguard.cases import Case
from shapeguard.golden import Origin
from shapeguard.jobs.session import Session, no_network
from shapeguard.runner import Build, Task, Unfinished
from shapeguard.sources import Revision


@dataclass(frozen=True)
class Builds:
    """Cases at one revision."""

    revision: Revision
    outcomes: dict[Case, Build | Unfinished]
    passed_over: list[str]
    """Files that are no network."""


def build(session: Session, configs: Sequence[str], rev: str | None, *, task: Task = "snapshot") -> Builds:
    revision = session.sources.resolve(rev)
    corpus = session.corpus(configs)
    outcomes = session.runner.require(revision, corpus.cases, task=task)
    real = {
        case: item for case, item in outcomes.items() if isinstance(item, Unfinished) or not item.snapshot.passed_over
    }
    if not real:
        raise no_network(corpus)
    return Builds(revision, real, corpus.without(real))


def record(session: Session, configs: Sequence[str], rev: str | None, golden: Path | None) -> tuple[Builds, Path]:
    """Write a golden for each case that built or failed to. One that we could not finish keeps its old golden."""
    goldens = session.goldens(golden)
    goldens.origins()
    cases = session.corpus(configs).cases
    slots = {case: goldens.slot(case) for case in cases}
    builds = build(session, configs, rev)
    revision = builds.revision
    snapshots = {}
    for case, outcome in session.runner.require(revision, cases).items():
        if isinstance(outcome, Build):
            snapshots[slots[case]] = None if outcome.snapshot.passed_over else outcome.snapshot
    origin = Origin(revision.spec, session.sources.stated_commit(revision), session.environment.versions)
    goldens.write(snapshots, origin, session.cache / "locks")
    return builds, goldens.folder
