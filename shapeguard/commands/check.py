from collections import defaultdict
from dataclasses import dataclass

from shapeguard.commands.record import Builds, build
from shapeguard.commands.session import Configs, Session
from shapeguard.core.case import Case
from shapeguard.probe.protocol.messages import Build, Trial
from shapeguard.returnn import laws


@dataclass(frozen=True)
class LawResult:
    case: Case
    trial: Trial
    accepted: str | None = None
    """For a violation, the reason that the settings give."""


@dataclass(frozen=True)
class Check:
    builds: Builds
    verdicts: list[LawResult]

    @property
    def violations(self) -> list[LawResult]:
        return [item for item in self.verdicts if item.trial.outcome == "violated" and not item.accepted]

    @property
    def accepted(self) -> list[LawResult]:
        return [item for item in self.verdicts if item.accepted]

    @property
    def handling(self) -> dict[str, dict[str, list[str]]]:
        """For each layer class, what it does with an `n_out` and an `out_type` that do not fit."""
        table: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for trial in (item.trial for item in self.verdicts):
            for option, way in trial.handling.items():
                row = table[trial.layer_class]
                row[option] = sorted({way, *row.get(option, ())})
        return dict(sorted(table.items()))


def check(session: Session, configs: Configs, rev: str | None) -> Check:
    tolerance = session.selection().tolerance
    builds = build(session, configs, rev, task="laws")
    verdicts = []
    for case, outcome in builds.outcomes.items():
        for found in outcome.trials if isinstance(outcome, Build) else ():
            trial = laws.with_values_compared(found, tolerance)
            entry = laws.acceptance(session.project, case, trial) if trial.outcome == "violated" else None
            verdicts.append(LawResult(case, trial, entry))
    return Check(builds, verdicts)
