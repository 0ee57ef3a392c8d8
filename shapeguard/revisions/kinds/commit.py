"""Commits of the user's repository, named by anything that git resolves or by a date."""

import functools
import re

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import Package, Revision
from shapeguard.revisions.hosts import commit_page
from shapeguard.revisions.kinds import RevisionKind, Workspace
from shapeguard.revisions.layout import NoPackageError
from shapeguard.revisions.repository import UNSHALLOW


class Commits(RevisionKind):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._revisions = functools.cache(self._revision)

    def resolve(self, name: str) -> Revision:
        repository = self.workspace.require_repository(name)
        repository.refuse_ambiguous(name)
        sha = repository.find(name)
        if sha is None and re.fullmatch(r"\d{4}-\d\d-\d\d", name):
            sha = repository.last_commit_of(name)
        if sha is None:
            step = "Check the name, or run `git fetch`. A release is written pypi:VERSION."
            step = repository.why_unknown(name) or (UNSHALLOW if repository.is_shallow else step)
            raise UsageError(f"unknown revision {name!r} in {repository.top}. {step}")
        return self.by_sha(sha)

    def by_sha(self, sha: str) -> Revision:
        return self._revisions(sha, self.workspace.asked_for)

    def _revision(self, sha: str, asked_for: frozenset[str]) -> Revision:
        workspace, repository = self.workspace, self.workspace.require_repository(sha)
        files, (date, subject) = repository.files_at(sha), repository.date_and_subject(sha)
        try:
            layout = repository.layout(files, asked_for)
        except NoPackageError as error:
            problem = str(error) or next(map(str, files.absent_submodules()), "")
            package = Package(workspace.package, None, problem=problem)
        else:
            write, foresee = functools.partial(files.write, layout), functools.partial(files.contents, layout)
            package = workspace.add(layout, files.digest(layout), files.absent_submodules(), write, foresee)
        packages = *workspace.fixed, package
        url = repository.home_page and commit_page(repository.home_page, sha)
        return Revision(
            "commit", sha, sha[:9], workspace.environment, packages, sha, date=date, subject=subject, url=url
        )
