"""`upgrade`: builds each config with every later behavior_version, and compares each with the one before."""

from dataclasses import replace

from shapeguard.commands.next_steps import with_upgrade_commands
from shapeguard.commands.session import Session
from shapeguard.commands.show import build_corpus
from shapeguard.core.case import Case
from shapeguard.core.comparison import is_built
from shapeguard.core.errors import UsageError
from shapeguard.core.results import CaseUpgrade, Upgrade, VersionStep
from shapeguard.examine.examiner import Side
from shapeguard.settings.options import UpgradeArguments


def run(session: Session, arguments: UpgradeArguments) -> Upgrade:
    selection = session.selection(arguments.strict, impact=arguments.impact)
    builds = build_corpus(session, arguments.configs, arguments.rev, selection=selection, configs_only="upgrade")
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
    pairs: dict[tuple[Case, int, int], tuple[Side, Side]] = {}
    for case, by_version in later.items():
        base, before = own[case], Side(revision, case, builds.outcomes[case])
        for version, versioned in by_version.items():
            after = Side(revision, versioned, outcomes[versioned])
            pairs[case, version, base] = before, after
            if is_built(after.outcome):
                base, before = version, after
    upgrades = {case: CaseUpgrade(case, own.get(case), []) for case in builds.outcomes}
    comparisons = session.examiner.compare(list(pairs.values()), selection, needs_package=False)
    for (case, version, base), item in zip(pairs, comparisons, strict=True):
        upgrades[case].steps.append(VersionStep(version, base, replace(item, case=case)))
    return with_upgrade_commands(session, Upgrade(builds, list(upgrades.values()), selection.strict))
