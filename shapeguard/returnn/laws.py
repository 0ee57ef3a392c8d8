"""Finishes the trials of the laws on the host: it compares their values, and finds the violations that are accepted."""

import fnmatch
import os
from collections.abc import Sequence
from dataclasses import replace

from shapeguard.compare.snapshots import compare
from shapeguard.core.case import BUILTIN, Case
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.messages import Trial, VariantValues
from shapeguard.probe.protocol.snapshot import Layer, Snapshot
from shapeguard.settings.project import Project


def with_values_compared(trial: Trial, tolerance: Tolerance) -> Trial:
    """Turn a trial that holds for the shapes into a violation if a variant's values differ from the first's."""
    if not trial.variants:
        return trial
    first, *others = trial.variants

    def snapshot(variant: VariantValues) -> Snapshot:
        return Snapshot((Layer(trial.layer, trial.layer_class, axes=(), dtype=first.dtype, values=variant.values),))

    for other in others:
        for change in compare(snapshot(first), snapshot(other), tolerance):
            results = f"{first.inputs} gives {change.before}", f"{other.inputs} gives {change.after}"
            message = f"its {change.kind} depend on the order of its inputs' axes"
            return replace(trial, outcome="violated", message=message, results=results, variants=())
    return replace(trial, remedy=None, variants=())


def acceptance(project: Project, case: Case, trial: Trial) -> str | None:
    """Return the reason for which the settings accept a violation, if they do."""
    config = case.config
    name = config.name if config.name.startswith(BUILTIN) else os.path.relpath(config.path, project.folder)
    for entry in project.settings.accept:
        folder = entry.config.rstrip("/")
        in_layer = _matches(trial.layer, [entry.layer]) and _matches(trial.layer_class, [entry.layer_class])
        if entry.law == trial.law and in_layer and _matches(name, [folder, folder + "/*", folder + "@*"]):
            return entry.reason
    return None


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
