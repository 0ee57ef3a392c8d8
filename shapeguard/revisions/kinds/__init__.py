"""The kinds of revision. Each module has a subclass of `RevisionKind`, which `resolver` lists."""

import abc
import os
import posixpath
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import AbsentSubmodule, Package, Pins, Revision, display_name
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions.layout import Layout, places_of
from shapeguard.revisions.overlays import Overlays
from shapeguard.revisions.repository import Repository
from shapeguard.revisions.trees import Export, Foresee, Trees
from shapeguard.system.processes import ProcessGroup


@dataclass
class Workspace:
    """What the kinds of revision share in one run, for one package."""

    package: str
    """The name of the package under test."""
    environment: Environment
    """The one that `--python` names."""
    trees: Trees
    processes: ProcessGroup
    given_repository: Repository | None = None
    folder: Path | None = None
    """The package's own folder, if that stands for the working tree without a repository."""
    fixed: tuple[Package, ...] = ()
    """The packages that every revision has besides the one under test."""
    is_returnn_given: bool = False
    """Whether the user has named the RETURNN among them, so that it also holds in another environment."""
    held: Callable[[Environment, Pins], tuple[Revision, ...]] = lambda environment, pins: ()
    """Returns the revision of the package that an environment gets in place of its own, if there is one."""
    note: Callable[[str], None] = lambda text: None
    """Tells the user of something while the run goes on."""
    asked_for: frozenset[str] = frozenset()
    """The paths of the repository that builds have asked for, and that their copy lacked. Revisions include them."""

    @cached_property
    def overlays(self) -> Overlays:
        return Overlays(self.trees, self.processes, self.note)

    @property
    def repository(self) -> Repository | None:
        """The one that `--repo` names, or else the current one if it holds the package."""
        return self.given_repository or self._current[0]

    @property
    def refusal(self) -> UsageError | None:
        """Why git does not open the current folder, if that looks like a clone of the package."""
        return None if self.given_repository else self._current[1]

    @cached_property
    def _current(self) -> tuple[Repository | None, UsageError | None]:
        try:
            current = Repository(Path.cwd(), self.package, is_named=False)
        except UsageError as error:
            return None, error if _looks_like_clone(Path.cwd(), self.package) else None
        return current if current.holds_package else None, None

    def require_repository(self, purpose: str) -> Repository:
        if not self.repository:
            raise self.refusal or UsageError(
                f"cannot resolve {purpose}: {Path.cwd()} is not a git repository of {display_name(self.package)}. "
                "Give a clone with --repo DIR, or name releases as pypi:VERSION."
            )
        return self.repository

    def own_folders(self, package: str) -> list[Path]:
        """Return the folders in which the user has a package: installed, and checked out."""
        installed = dict(self.environment.modules).get(package)
        folders = [Path(installed)] if installed else []
        if package == self.package and (repository := self.repository):
            folders += (repository.top / place for place in ([""] if repository.is_package else places_of(package)))
        return [folder.resolve() for folder in folders if (folder / "__init__.py").exists()]

    def add(
        self,
        layout: Layout,
        content: str,
        absent: tuple[AbsentSubmodule, ...],
        write: Export,
        foresee: Foresee = lambda: None,
    ) -> Package:
        """Return the package in a checkout. `write` exports its `layout`."""
        package = Package(self.package, content, posixpath.dirname(layout.place), absent, is_partial=not layout.place)
        if package.is_partial:
            name = self.package
            return self.trees.add(
                package, lambda root: write(root / name), lambda: (own := foresee()) and own.inside(name)
            )
        return self.trees.add(package, write, foresee)

    def include(self, revision: Revision, paths: Set[str]) -> bool:
        """Add those of the paths to `asked_for` that the revision's checkout has. Return whether any were new."""
        new, repository = paths - self.asked_for, self.repository
        if not (new and repository and revision.kind in ("commit", "worktree")):
            return False
        found = repository.existing(revision.spec if revision.kind == "commit" else None, new) - self.asked_for
        self.asked_for |= found
        return bool(found)


def _looks_like_clone(start: Path, package: str) -> bool:
    for folder in (start, *start.parents):
        if os.path.lexists(folder / ".git"):
            return any(os.path.isdir(folder / place) for place in places_of(package))
        if os.path.isfile(folder / "HEAD") and os.path.isdir(folder / "objects"):
            return True
    return False


class Line(NamedTuple):
    """The revisions between two ends, oldest first."""

    revisions: Sequence[Revision]
    yanked: Sequence[Revision] = ()
    """The releases that are left out."""


class RevisionKind(abc.ABC):
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @abc.abstractmethod
    def resolve(self, name: str) -> Revision | None:
        """Return the revision of this name, or None if the name is not of this kind."""

    def between(self, good: Revision, bad: Revision) -> Line | None:
        """Return what lies between two ends, or None if git's history has to order them."""
        return None
