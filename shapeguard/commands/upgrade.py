"""`upgrade`: builds each config with every later behavior_version, and compares each with the one before."""

from shapeguard.commands.session import Session
from shapeguard.commands.show import build_corpus
from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case
from shapeguard.core.comparison import is_built
from shapeguard.core.errors import UsageError
from shapeguard.core.results import CaseUpgrade, Upgrade, VersionStep
from shapeguard.settings.options import UpgradeArguments


def run(session: Session, arguments: UpgradeArguments) -> Upgrade:
    builds, selection = build_corpus(session, arguments.configs, arguments.rev), session.selection(arguments.strict)
    revision = builds.revision
    own: dict[Case, int] = {}
    later: dict[Case, dict[int, Case]] = {}
    for case, start in builds.outcomes.items():
        if is_built(start):
            if not start.behavior_versions:
                raise UsageError(f"{revision.label} does not list its behavior versions. Give a later revision.")
            own[case], newest = start.behavior_versions
            required, versions = case.as_required(), range(own[case] + 1, newest + 1)
            later[case] = {number: required.with_overrides({"behavior_version": number}) for number in versions}
    outcomes = session.build(revision, [case for cases in later.values() for case in cases.values()])
    upgrades = []
    for case, before in builds.outcomes.items():
        base, steps = own.get(case, 0), []
        for version, versioned in later.get(case, {}).items():
            after = outcomes[versioned]
            steps.append(VersionStep(version, base, compare_case(case, before, after, selection, needs_package=False)))
            if is_built(after):
                base, before = version, after
        upgrades.append(CaseUpgrade(case, own.get(case), steps))
    return Upgrade(builds, upgrades, selection.strict)
