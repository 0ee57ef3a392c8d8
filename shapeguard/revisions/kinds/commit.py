"""Commits of the user's repository, named by anything that git resolves or by a date."""

import functools
import re

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import Revision
from shapeguard.revisions.kinds import RevisionKind, Workspace
from shapeguard.revisions.repository import UNSHALLOW


class Commits(RevisionKind):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.by_sha = functools.cache(self._by_sha)

    def resolve(self, name: str) -> Revision:
        repository = self.workspace.require_repository(name)
        sha = repository.find(name)
        if sha is None and re.fullmatch(r"\d{4}-\d\d-\d\d", name):
            sha = repository.last_commit_of(name)
        if sha is None:
            step = "Check the name, or run `git fetch`. A release is written pypi:VERSION."
            raise UsageError(
                f"unknown revision {name!r} in {repository.top}. {UNSHALLOW if repository.is_shallow else step}"
            )
        return self.by_sha(sha)

    def _by_sha(self, sha: str) -> Revision:
        workspace, repository = self.workspace, self.workspace.require_repository(sha)
        tree, (date, subject) = repository.package_tree(sha), repository.date_and_subject(sha)
        packages = workspace.packages(tree, functools.partial(repository.export, tree or ""))
        return Revision("commit", sha, sha[:9], workspace.environment, packages, sha, date=date, subject=subject)
