"""Resolves the names of revisions, and finds the history between two of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from shapeguard.core.errors import SwappedError, UsageError
from shapeguard.core.revision import RETURNN, Pins, Revision
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions.distributions import distribution_name
from shapeguard.revisions.history import History, Node
from shapeguard.revisions.kinds import Workspace
from shapeguard.revisions.kinds.commit import Commits
from shapeguard.revisions.kinds.environment import PREFIXES, Environments
from shapeguard.revisions.kinds.folder import Folders
from shapeguard.revisions.kinds.release import Releases, release_commit
from shapeguard.revisions.repository import UNSHALLOW, Repository

_KINDS = (Releases, Environments, Folders)
"""They are asked in this order. A name that none of them takes is a commit's."""


class Span(NamedTuple):
    history: History
    good: Node
    bad: Node
    yanked: Sequence[Revision] = ()


class Resolver:
    """Serves one package under test."""

    def __init__(self, workspace: Workspace, default: str | None = None, refusal: UsageError | None = None) -> None:
        """`default` names the revision to take if the user names none. `refusal` is raised for a commit's name."""
        self._refusal = refusal
        self.workspace, self.workspaces, self._default = workspace, {workspace.package: workspace}, default
        self._kinds = [kind(workspace) for kind in _KINDS]
        self._commits = Commits(workspace)
        workspace.held = self._held

    def resolve(self, name: str | None) -> Revision:
        """Return the revision of this name. The default is the repository's working tree, or else `installed`."""
        is_environment, workspace = str(name).startswith(PREFIXES), self.workspace
        if workspace.package == RETURNN and workspace.fixed and not is_environment:
            raise UsageError(
                "--returnn holds RETURNN fixed, and goes with --package NAME, another package's --repo, env: or req:."
            )
        if (
            self._refusal
            and name not in (None, self._default, "worktree")
            and not str(name).startswith(("pypi:", *PREFIXES))
        ):
            raise self._refusal
        if name is None:
            name = self._default or ("worktree" if self.workspace.repository or self.workspace.refusal else "installed")
        revision = next(filter(None, (kind.resolve(name) for kind in self._kinds)), None) or self._commits.resolve(name)
        if not revision.is_environment and revision.package.content is None:
            package, problem = revision.package.name, revision.package.problem
            if problem:
                raise UsageError(f"at {name}, {problem}.")
            step = "Give one from 2020-08-05 or later." if package == RETURNN else "Check --package and --repo."
            raise UsageError(f"{name} has no {package}/ package. {step}")
        return revision

    def _held(self, environment: Environment, pins: Pins) -> tuple[Revision, ...]:
        """Return the checkout that the user has named, or the current one if an environment lacks the package."""
        workspace = self.workspace
        has_own = (
            environment.has(workspace.package) or distribution_name(workspace.package, environment) in pins.by_name
        )
        is_named = workspace.given_repository or workspace.folder
        is_given_otherwise = workspace.package == RETURNN and workspace.fixed
        return (
            (self.resolve(None),)
            if (is_named or (workspace.repository and not has_own)) and not is_given_otherwise
            else ()
        )

    def find(self, commit: str) -> Revision | None:
        """Return the revision for what `stated_commit` has once returned, if the repository has it."""
        sha = self.workspace.repository.find(commit) if self.workspace.repository else None
        revision = self._commits.by_sha(sha) if sha else None
        return revision if revision and revision.package.content else None

    def folder(self, revision: Revision) -> Path:
        """Return the folder that holds the revision's package under test."""
        return self.workspace.trees.folder(revision.package)

    def stated_commit(self, revision: Revision) -> str | None:
        """Return the commit that a revision is, or says that it was made from. A release states a short sha."""
        if revision.is_environment or revision.is_library_release:
            return None
        return revision.commit or release_commit(self.folder(revision) / revision.package.name)

    def commit_of(self, revision: Revision) -> str | None:
        """Return the stated commit, as a full sha if the repository has it."""
        stated, repository = self.stated_commit(revision), self.workspace.repository
        return revision.commit or (repository.find(stated) if stated and repository else None) or stated

    def span(self, good: Revision, bad: Revision, *, first_parent: bool = False) -> Span:
        scratch = self.workspace.processes.scratch
        for kind in self._kinds:
            if (between := kind.between(good, bad)) is not None:
                history = History(scratch, None, self._commits.by_sha)
                nodes = history.line([good, *between.revisions, bad] if good != bad else [good])
                return Span(history, nodes[0], nodes[-1], between.yanked)
        repository = self.workspace.require_repository(f"the range from {good.label} to {bad.label}")
        history = History(scratch, repository, self._commits.by_sha)
        start, end = (self._commit_in(repository, revision) for revision in (good, bad))
        bases = history.merge_bases(start, end)
        if not bases:
            step = UNSHALLOW if repository.is_shallow else "Give two revisions of one history."
            raise UsageError(f"{good.label} and {bad.label} have no common ancestor. {step}")
        if bases == [end] and start != end:
            raise SwappedError.of(good.label, bad.label)
        if repository.is_shallow and not all(history.range([start], end).values()):
            raise UsageError(f"commits between {good.label} and {bad.label} are missing. {UNSHALLOW}")
        if first_parent:
            if bases != [start]:
                raise UsageError(f"--first-parent needs {good.label} to be an ancestor of {bad.label}. Leave it out.")
            nodes = history.line_through(history.path(start, end))
            start, end = nodes[0], nodes[-1]
        # A release or a working tree may differ from its commit, so it follows that commit as a step of its own.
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
