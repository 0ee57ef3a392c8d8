"""Folders on disk as revisions: the repository's working tree, and the installed package."""

import functools
import hashlib
from dataclasses import replace
from pathlib import Path

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import RETURNN, Package, Revision
from shapeguard.revisions.disk import DiskFiles
from shapeguard.revisions.distributions import distribution_name, installed_in
from shapeguard.revisions.kinds import RevisionKind
from shapeguard.revisions.layout import Layout, NoPackageError, layout_of
from shapeguard.revisions.repository import Repository
from shapeguard.revisions.trees import Trees


class Folders(RevisionKind):
    def resolve(self, name: str) -> Revision | None:
        if name in ("worktree", ".") and (folder := self.workspace.folder):
            return replace(self._revision("installed", str(folder), self._folder_alone(folder)), spec="worktree")
        if name in ("worktree", "."):
            repository = self.workspace.require_repository(name)
            worktree = self._revision("worktree", "the working tree", self._checked_out(repository))
            return replace(worktree, commit=repository.find("HEAD"), subject="uncommitted edits")
        return self._installed() if name == "installed" else None

    def _installed(self) -> Revision:
        workspace = self.workspace
        package, environment = workspace.package, workspace.environment
        folder = dict(environment.modules).get(package)
        name = "" if package == RETURNN else distribution_name(package, environment)
        recorded = installed_in(environment).get(name) if name else None
        if not (folder or recorded or package == RETURNN):
            step = "Give --rev pypi:latest, or a clone with --repo DIR."
            raise UsageError(f"no revision to build: {package} is not installed. {step}")
        # Compiled code finds its libraries by their places, and would not run in a copy.
        if folder and not (recorded and any(path.suffix == ".so" for path in recorded.files or ())):
            revision = self._revision("installed", f"the installed {package}", self._folder_alone(Path(folder)))
        else:
            # Without RETURNN, model files can still be built.
            label = f"the installed {name if recorded else 'packages'}"
            revision = Revision("env", "installed", label, environment, workspace.fixed)
        if recorded and not recorded.read_text("direct_url.json"):
            revision = replace(revision, release=recorded.version, distribution=name)
        return replace(revision, subject=package)

    def _revision(self, kind: str, label: str, package: Package) -> Revision:
        return Revision(kind, kind, label, self.workspace.environment, (*self.workspace.fixed, package))

    def _checked_out(self, repository: Repository) -> Package:
        name, files = self.workspace.package, repository.working_files
        try:
            layout = repository.layout(files, self.workspace.asked_for)
        except NoPackageError as error:
            # A link to a folder outside the repository.
            if not str(error) and (repository.top / name / "__init__.py").is_file():
                return self._folder_alone(repository.top / name)
            if str(error):
                raise UsageError(f"in {repository.top}, {error}. Remove one.") from None
            raise UsageError(
                f"{repository.top} has no {name}/ package checked out: name a revision with --rev."
            ) from None
        if moved := layout.place and repository.tracked_elsewhere(layout.place):
            raise UsageError(
                f"{repository.top / layout.place} is a leftover: git has the package in {moved}/. "
                f"It can be guarded only in {name}/ or src/{name}/; a link there will do."
            )
        digest, absent = files.digest(layout.paths), repository.empty_submodules()
        return self.workspace.add(
            layout, _content(layout, digest), absent, functools.partial(files.copy, layout, digest)
        )

    def _folder_alone(self, folder: Path) -> Package:
        return folder_alone(self.workspace.trees, self.workspace.package, folder)


def folder_alone(trees: Trees, name: str, folder: Path) -> Package:
    """Return the package that is this folder, without anything that lies beside it."""
    files = DiskFiles(folder.resolve())
    layout, digest = layout_of(files, ""), files.digest()
    return trees.add(Package(name, _content(layout, digest)), lambda root: files.copy(layout, digest, root / name))


def _content(layout: Layout, digest: str) -> str:
    return hashlib.sha256(ascii((layout, digest)).encode()).hexdigest()[:40]
