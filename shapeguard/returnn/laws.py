"""The verdicts on the trials of the laws, and the violations that the settings accept."""

import fnmatch
import os
from collections.abc import Sequence

from msgspec.structs import replace

from shapeguard.compare import Tolerance, compare
from shapeguard.core.case import BUILTIN, Case
from shapeguard.probe.protocol.snapshot import Layer, Snapshot, Values
from shapeguard.runner import Trial
from shapeguard.settings.project import Acceptance, Project


def settled(trial: Trial, tolerance: Tolerance) -> Trial:
    """A trial that holds as far as the shapes go is violated if its variants gave other numbers than the first."""
    if not trial.numbers:
        return trial
    (given, dtype, first), *others = trial.numbers

    def alone(values: Values) -> Snapshot:
        return Snapshot((Layer(name=trial.layer, layer_class=trial.layer_class, axes=(), dtype=dtype, values=values),))

    for other_given, _, values in others:
        for change in compare(alone(first), alone(values), tolerance):
            results = (f"{given} gives {change.before}", f"{other_given} gives {change.after}")
            message = f"its {change.kind} depend on the order of its inputs' axes"
            return replace(trial, outcome="violated", message=message, results=results, numbers=())
    return replace(trial, remedy=None, numbers=())


def acceptance(project: Project, case: Case, trial: Trial) -> Acceptance | None:
    config = case.config
    name = config.name if config.name.startswith(BUILTIN) else os.path.relpath(config.path, project.folder)

    def covers(entry: Acceptance) -> bool:
        folder = entry.config.rstrip("/")
        return (
            entry.law == trial.law
            and _matches(trial.layer, [entry.layer])
            and _matches(trial.layer_class, [entry.layer_class])
            and _matches(name, [folder, folder + "/*", folder + "@*"])
        )

    return next(filter(covers, project.settings.accept), None)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
