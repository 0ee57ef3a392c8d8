"""Turns cases into snapshots, through the probe and the cache."""

from shapeguard.runner.environment import Environment
from shapeguard.runner.outcome import Build, Export, Outcome, Unfinished, Untestable
from shapeguard.runner.runner import Progress, Runner

__all__ = ["Build", "Environment", "Export", "Outcome", "Progress", "Runner", "Unfinished", "Untestable"]
