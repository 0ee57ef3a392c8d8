"""From the names on a command line to revisions, and to the history between two of them."""

import functools
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from shapeguard.errors import UsageError
from shapeguard.processes import ProcessGroup
from shapeguard.sources import releases, trees
from shapeguard.sources.history import History, Node
from shapeguard.sources.repository import UNSHALLOW, Repository
from shapeguard.sources.revision import PACKAGE, Revision


@dataclass(frozen=True)
class Span:
    history: History
    good: Node
    bad: Node


class Sources:
    def __init__(self, repo: Path | None, installed: Path | None, cache: Path, processes: ProcessGroup) -> None:
        """`installed` is the package that the building interpreter has, if any."""
        self._given = Repository(repo) if repo else None
        self._installed = installed
        self._processes = processes
        self._releases = releases.Releases(processes)
        self._trees = trees.Trees(cache / "trees")

    @functools.cached_property
    def repository(self) -> Repository | None:
        if self._given:
            return self._given
        try:
            current = Repository(Path.cwd())
        except UsageError:
            return None
        return current if current.holds_package else None

    def resolve(self, name: str | None) -> Revision:
        """With no name: the repository's working tree, or else the installed package."""
        if name is None:
            name = "worktree" if self.repository else "installed"
        if name.startswith("pypi:"):
            revision = self._releases.resolve(name.removeprefix("pypi:"))
        elif name == "installed":
            revision = self._installed_revision()
        elif name in ("worktree", "."):
            revision = self._repository_for(name).worktree()
        else:
            revision = self._repository_for(name).resolve(name)
        if revision.content is None:
            raise UsageError(
                f"{name} has no {PACKAGE}/ package. shapeguard needs a revision of RETURNN from 2020-08-05 or later."
            )
        return revision

    def folder(self, revision: Revision) -> Path:
        """A folder to import the revision from."""
        return self._trees.folder(revision)

    def stated_commit(self, revision: Revision) -> str | None:
        """The commit that a revision is or says that it was made from. A release states a short sha."""
        return revision.commit or releases.commit_of(self.folder(revision) / PACKAGE)

    def commit_of(self, revision: Revision) -> str | None:
        """As `stated_commit`, and in full if the repository has it."""
        stated = self.stated_commit(revision)
        return revision.commit or (self.repository.find(stated) if stated and self.repository else None) or stated

    def span(self, good: Revision, bad: Revision, *, first_parent: bool = False) -> Span:
        if good.release and bad.release:
            if Version(good.release) > Version(bad.release):
                raise _swapped(good, bad)
            history = History(self._processes.scratch, None)
            nodes = history.line([good, *self._releases.between(good, bad), bad] if good != bad else [good])
            return Span(history, nodes[0], nodes[-1])
        repository = self._repository_for(f"the range from {good.label} to {bad.label}")
        history = History(self._processes.scratch, repository)
        start, end = (self._commit_in(repository, revision) for revision in (good, bad))
        bases = history.merge_bases(start, end)
        if not bases:
            step = UNSHALLOW if repository.is_shallow else "Give two revisions of one history."
            raise UsageError(f"{good.label} and {bad.label} have no common ancestor. {step}")
        if bases == [end] and start != end:
            raise _swapped(good, bad)
        if repository.is_shallow and not all(history.range([start], end).values()):
            raise UsageError(f"commits between {good.label} and {bad.label} are missing. {UNSHALLOW}")
        if first_parent:
            if bases != [start]:
                raise UsageError(f"--first-parent needs {good.label} to be an ancestor of {bad.label}. Leave it out.")
            nodes = history.line([history.revision(node) for node in history.path(start, end)])
            start, end = nodes[0], nodes[-1]
        # An end that is no commit may differ from its commit, so it follows that commit as a step of its own.
        if good.kind != "commit":
            (start,) = history.line([good], parent=start)
        if bad.kind != "commit":
            (end,) = history.line([bad], parent=end)
        return Span(history, start, end)

    def _commit_in(self, repository: Repository, revision: Revision) -> Node:
        commit = self.stated_commit(revision)
        node = repository.find(commit) if commit else None
        if node is None:
            raise UsageError(
                f"{repository.top} lacks the commit of {revision.label}. Run `git fetch`, or give two releases."
            )
        return node

    def _repository_for(self, name: str) -> Repository:
        if not self.repository:
            raise UsageError(
                f"cannot resolve {name}: {Path.cwd()} is no git repository of RETURNN. "
                "Give a clone with --repo DIR, or name releases as pypi:VERSION."
            )
        return self.repository

    def _installed_revision(self) -> Revision:
        if not self._installed:
            raise UsageError(
                f"no revision to build: {PACKAGE} is not installed. Give --rev pypi:latest, or a clone with --repo DIR."
            )
        content = trees.digest(self._installed)
        return Revision("installed", "installed", content, functools.partial(trees.copy, self._installed, content))


def _swapped(good: Revision, bad: Revision) -> UsageError:
    return UsageError(
        f"the ends are swapped: {bad.label} is older than {good.label}. "
        "Give the older revision first, also to find a fix."
    )
