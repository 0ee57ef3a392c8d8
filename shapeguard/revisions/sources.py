"""Works out from `--repo`, `--package` and `--returnn` which packages move, and which RETURNN is held fixed."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import RETURNN, Package, Revision
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions.distributions import module_name
from shapeguard.revisions.joint import JointResolver
from shapeguard.revisions.kinds import Workspace
from shapeguard.revisions.repository import Repository
from shapeguard.revisions.resolver import Resolver
from shapeguard.revisions.trees import Trees
from shapeguard.system.processes import ProcessGroup

AnyResolver = Resolver | JointResolver


class Sources:
    def __init__(self, repos: Sequence[Path], package: str | None, returnn: str | None, is_flag: bool = True) -> None:
        """`is_flag` says that `returnn` is not from the settings."""
        if package and not re.fullmatch(r"\w([\w.-]*\w)?", package):
            raise UsageError(f"--package {package}: give the name of a distribution, or of a top-level package.")
        package = package and module_name(package)
        self._returnn = returnn
        self._folder, self._commit = _folder_and_commit(returnn) if returnn else (None, None)
        self._is_about_folder = bool(self._folder) and not repos and package in (None, RETURNN)
        """Whether there is no other package, so that `--returnn` gives the revisions."""
        if self._folder and self._is_about_folder and (self._commit or (self._folder / ".git").exists()):
            repos = [self._folder]
        clones = _clones(repos, RETURNN if self._is_about_folder else package)
        self.clones: dict[str, Repository | None] = {item.package: item for item in clones}
        """The packages under test. None stands for the current repository, if that holds the package."""
        if len(self.clones) < len(clones):
            held = ", ".join(f"{item.top} holds {item.package}" for item in clones)
            raise UsageError(f"each --repo has to hold another package, and {held}. Leave one out.")
        if package and clones and package not in self.clones:
            raise UsageError(f"--package {package} is in none of the clones, which hold {', '.join(self.clones)}.")
        self.clones = self.clones or {package or RETURNN: None}
        # A clone that the user names wins over the settings.
        self._holds_returnn = bool(returnn) and (
            RETURNN not in self.clones or (not self._is_about_folder and (is_flag or not clones))
        )
        if self._holds_returnn and self.clones.get(RETURNN):
            raise UsageError("--returnn holds RETURNN fixed, and goes with --package NAME or another package's --repo.")

    def resolver(
        self, environment: Environment, trees: Trees, processes: ProcessGroup, note: Callable[[str], None]
    ) -> AnyResolver:
        of_returnn = Workspace(RETURNN, environment, trees, processes, is_returnn_given=self._holds_returnn, note=note)
        has_fixed = self._holds_returnn or (RETURNN not in self.clones and environment.has(RETURNN))
        fixed = (self._fixed(of_returnn),) if has_fixed else ()
        workspaces = [replace(of_returnn, package=name, given_repository=item) for name, item in self.clones.items()]
        if len(workspaces) > 1:
            return JointResolver(list(map(Resolver, workspaces)), fixed)
        if self._is_about_folder and not self.clones[RETURNN]:
            return Resolver(replace(of_returnn, folder=self._package_folder()), "worktree")
        if self._is_about_folder and self._folder:
            return Resolver(workspaces[0], self._commit, _ambiguity(self._folder))
        return Resolver(replace(workspaces[0], fixed=fixed))

    def without_returnn(self, revision: Revision) -> UsageError:
        """Return the error for a RETURNN config at a revision that has no RETURNN."""
        if revision.is_environment and revision.spec != "installed":
            return UsageError(
                f"{revision.label} has no RETURNN. Add it, or give --returnn DIR or --returnn pypi:VERSION."
            )
        if RETURNN in self.clones:
            step = "Give --rev pypi:latest, or a clone with --repo DIR."
            return UsageError(f"no revision to build: returnn is not installed. {step}")
        step = "Install it, or give --returnn DIR or --returnn pypi:VERSION."
        return UsageError(f"the revisions of {', '.join(self.clones)} need one RETURNN to hold fixed. {step}")

    def keep_repositories(self, resolver: AnyResolver) -> None:
        """Stay with the repository that a resolver has found in the current folder, also if that changes."""
        self.clones = {name: None if item.folder else item.repository for name, item in resolver.workspaces.items()}

    def _package_folder(self) -> Path:
        assert self._folder
        for place in (self._folder / RETURNN, self._folder):
            if (place / "log.py").is_file():
                return place
        raise UsageError(f"--returnn {self._returnn} has no returnn/ package. Give a checkout of RETURNN.")

    def _fixed(self, workspace: Workspace) -> Package:
        if self._folder and self._commit:
            return Resolver(replace(workspace, given_repository=Repository(self._folder))).resolve(self._commit).package
        if self._folder:
            return Resolver(replace(workspace, folder=self._package_folder())).resolve("worktree").package
        found = Resolver(workspace).resolve(self._returnn or "installed")
        if found.is_environment:
            raise self.without_returnn(found)
        return found.package


def _folder_and_commit(returnn: str) -> tuple[Path | None, str | None]:
    """Split `DIR@COMMIT`, either of which may hold a further @. A release or `installed` has neither."""
    if returnn.startswith("pypi:") or returnn == "installed":
        return None, None
    for end in [len(returnn), *(index for index in reversed(range(1, len(returnn))) if returnn[index] == "@")]:
        if os.path.isdir(returnn[:end]):
            return Path(returnn[:end]).absolute(), returnn[end + 1 :] or None
    raise UsageError(f"--returnn {returnn}: no such folder. Give DIR, DIR@COMMIT, pypi:VERSION or installed.")


def _clones(folders: Sequence[Path], package: str | None) -> list[Repository]:
    """Open the clones. Among several, `package` names the one whose own name is missing or only a guess."""
    if len(folders) == 1 or not package:
        return [Repository(folder, package) for folder in folders]
    clones = [_inferred(folder) or Repository(folder, package) for folder in folders]
    guessed = [index for index, clone in enumerate(clones) if clone.is_package]
    guessed = [index for index in guessed if package in clones[index].package] or guessed
    if len(guessed) == 1 and package not in (clone.package for clone in clones):
        clones[guessed[0]] = Repository(folders[guessed[0]], package)
    return clones


def _inferred(folder: Path, *, is_named: bool = True) -> Repository | None:
    try:
        return Repository(folder, None, is_named=is_named)
    except UsageError:
        return None


def _ambiguity(returnn: Path) -> UsageError | None:
    """Return why a revision's name may as well be meant for the current folder's package as for RETURNN."""
    current = _inferred(Path.cwd(), is_named=False)
    if current is None or current.package == RETURNN:
        return None
    choice = f"Give --package {current.package} for its revisions, or --repo {returnn} for RETURNN's."
    return UsageError(f"--returnn holds RETURNN fixed, and {current.top} is a clone of {current.package}. {choice}")
