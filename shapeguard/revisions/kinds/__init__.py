"""The kinds of revision. Each module has a subclass of `RevisionKind`, which `resolver` lists."""

import abc
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import Package, Revision, display_name
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions.repository import Repository
from shapeguard.revisions.trees import Trees
from shapeguard.system.processes import ProcessGroup


@dataclass
class Workspace:
    """What the kinds of revision share in one run."""

    package: str
    """The name of the package under test."""
    environment: Environment
    """The one that `--python` names."""
    trees: Trees
    processes: ProcessGroup
    given_repository: Repository | None = None
    fixed: tuple[Package, ...] = ()
    """The packages that every revision has besides the one under test."""

    @cached_property
    def repository(self) -> Repository | None:
        """The one that `--repo` names, or else the current one if it holds the package."""
        if self.given_repository:
            return self.given_repository
        with contextlib.suppress(UsageError):
            if (current := Repository(Path.cwd(), self.package)).holds_package:
                return current
        return None

    def require_repository(self, purpose: str) -> Repository:
        if not self.repository:
            raise UsageError(
                f"cannot resolve {purpose}: {Path.cwd()} is not a git repository of {display_name(self.package)}. "
                "Give a clone with --repo DIR, or name releases as pypi:VERSION."
            )
        return self.repository

    def packages(self, content: str | None, export: Callable[[Path], None]) -> tuple[Package, ...]:
        """Return a revision's packages. `export` writes the one under test into a folder that does not exist yet."""
        return *self.fixed, self.trees.add(Package(self.package, content), export)


class RevisionKind(abc.ABC):
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @abc.abstractmethod
    def resolve(self, name: str) -> Revision | None:
        """Return the revision of this name, or None if the name is not of this kind."""

    def between(self, good: Revision, bad: Revision) -> list[Revision] | None:
        """Return the revisions between two ends, oldest first, or None if git's history has to order them."""
        return None
