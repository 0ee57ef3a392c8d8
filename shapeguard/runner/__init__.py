"""Turns cases into snapshots, through the probe and the cache."""

from shapeguard.probe.protocol.messages import Build, Export, Outcome, Trial, Unfinished, Untestable
from shapeguard.revisions.environment import Environment
from shapeguard.runner.client import Limits, Probes
from shapeguard.runner.cluster import Cluster
from shapeguard.runner.runner import Builder, Progress, Runner, Task

__all__ = [
    "Build",
    "Builder",
    "Cluster",
    "Environment",
    "Export",
    "Limits",
    "Outcome",
    "Probes",
    "Progress",
    "Runner",
    "Task",
    "Trial",
    "Unfinished",
    "Untestable",
]
