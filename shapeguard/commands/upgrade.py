"""What each later behavior_version would do to a config."""

from dataclasses import dataclass
from typing import Literal

from shapeguard.commands.record import Builds, build
from shapeguard.commands.session import Configs, Session
from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Comparison
from shapeguard.core.errors import UsageError
from shapeguard.probe.protocol.messages import Build, Unfinished

Effect = Literal["unaffected", "changes", "rejected", "partial", "unfinished"]


@dataclass(frozen=True)
class Step:
    version: int
    base: int
    """The nearest version before it at which the case builds."""
    comparison: Comparison

    @property
    def effect(self) -> Effect:
        item = self.comparison
        if isinstance(item.after, Unfinished):
            return "unfinished"
        if item.after and item.after.snapshot.failure:
            return "rejected"
        return "changes" if item.status == "changed" else "partial" if item.status == "partial" else "unaffected"


@dataclass(frozen=True)
class Walk:
    case: Case
    start: Build | Unfinished
    version: int | None
    """The config's own. None if the case does not build with it, and so has no steps."""
    steps: list[Step]


@dataclass(frozen=True)
class Upgrade:
    builds: Builds
    walks: list[Walk]
    strict: bool


def upgrade(session: Session, configs: Configs, rev: str | None, selection: Selection) -> Upgrade:
    builds = build(session, configs, rev)
    later: dict[Case, dict[int, Case]] = {}
    own = {}
    for case, start in builds.outcomes.items():
        if isinstance(start, Build) and not start.snapshot.failure:
            if not start.behavior_versions:
                raise UsageError(
                    f"{builds.revision.label} does not list its behaviour versions. Give a later revision."
                )
            own[case], newest = start.behavior_versions
            later[case] = {version: _at(case, version) for version in range(own[case] + 1, newest + 1)}
    (outcomes,) = session.runner.require(
        [(builds.revision, [case for cases in later.values() for case in cases.values()])]
    )
    walks = []
    for case, start in builds.outcomes.items():
        base, before, steps = own.get(case, 0), start, []
        for version, versioned in later.get(case, {}).items():
            after = outcomes[versioned]
            steps.append(Step(version, base, compare_case(case, before, after, selection)))
            if isinstance(after, Build) and not after.snapshot.failure:
                base, before = version, after
        walks.append(Walk(case, start, own.get(case), steps))
    return Upgrade(builds, walks, selection.strict)


def _at(case: Case, version: int) -> Case:
    return case.as_required().with_overrides({"behavior_version": str(version)})
