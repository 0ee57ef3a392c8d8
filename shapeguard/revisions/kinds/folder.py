"""Folders on disk as revisions: the repository's working tree, and the installed package."""

import functools
from dataclasses import replace
from pathlib import Path

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import Revision
from shapeguard.revisions import trees
from shapeguard.revisions.kinds import RevisionKind


class Folders(RevisionKind):
    def resolve(self, name: str) -> Revision | None:
        package = self.workspace.package
        if name in ("worktree", "."):
            repository = self.workspace.require_repository(name)
            if not (folder := repository.checked_out_package()):
                raise UsageError(f"{repository.top} has no {package}/ package checked out. Name a revision with --rev.")
            worktree = self._copy_of(folder, "worktree", "the working tree")
            return replace(worktree, commit=repository.find("HEAD"), subject="uncommitted edits")
        if name == "installed":
            if not (installed := dict(self.workspace.environment.modules).get(package)):
                step = "Give --rev pypi:latest, or a clone with --repo DIR."
                raise UsageError(f"no revision to build: {package} is not installed. {step}")
            return replace(self._copy_of(Path(installed), name, f"the installed {package}"), subject=package)
        return None

    def _copy_of(self, folder: Path, kind: str, label: str) -> Revision:
        content = trees.digest(folder)
        packages = self.workspace.packages(content, functools.partial(trees.copy, folder, content))
        return Revision(kind, kind, label, self.workspace.environment, packages)
