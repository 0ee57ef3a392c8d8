"""Turns cases into snapshots, through the probe and the cache."""

from shapeguard.runner.environment import Environment
from shapeguard.runner.outcome import Build, Export, Outcome, Trial, Unfinished, Untestable
from shapeguard.runner.runner import Progress, Runner, Task

__all__ = [
    "Build",
    "Environment",
    "Export",
    "Outcome",
    "Progress",
    "Runner",
    "Task",
    "Trial",
    "Unfinished",
    "Untestable",
]
