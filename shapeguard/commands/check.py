"""`check`: tests every layer for laws, which are properties such as not depending on the order of its axes."""

from shapeguard.commands.session import Session
from shapeguard.commands.show import build_corpus
from shapeguard.core.results import Check, LawResult
from shapeguard.probe.protocol.messages import Build
from shapeguard.returnn import laws
from shapeguard.settings.options import CheckArguments


def run(session: Session, arguments: CheckArguments) -> Check:
    session.refuse_given_files("check")
    builds = build_corpus(session, arguments.configs, arguments.rev, "laws", configs_only="check")
    tolerance = session.selection().tolerance
    results = []
    for case, outcome in builds.outcomes.items():
        for found in outcome.trials if isinstance(outcome, Build) else ():
            trial = laws.with_values_compared(found, tolerance)
            accepted = laws.acceptance(session.project, case, trial) if trial.outcome == "violated" else None
            results.append(LawResult(case, trial, accepted))
    return Check(builds, results)
