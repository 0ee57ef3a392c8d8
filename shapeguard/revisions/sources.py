"""Works out from `--repo`, `--package` and `--returnn` which packages move, and which RETURNN is held fixed."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import RETURNN, Package
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions.joint import JointResolver
from shapeguard.revisions.kinds import Workspace
from shapeguard.revisions.kinds.folder import Folders
from shapeguard.revisions.repository import Repository
from shapeguard.revisions.resolver import Resolver
from shapeguard.revisions.trees import Trees
from shapeguard.system.processes import ProcessGroup

AnyResolver = Resolver | JointResolver


class Sources:
    def __init__(self, repos: Sequence[Path], package: str | None, returnn: str | None) -> None:
        if package and not package.isidentifier():
            raise UsageError(f"--package {package}: give the name under which a top-level package is imported.")
        self._returnn, self._default = returnn, None
        self._folder, self._commit = _folder_and_commit(returnn) if returnn else (None, None)
        if self._folder and not repos and package in (None, RETURNN):
            repos, self._default, self._returnn = [self._folder], self._commit, None
        clones = [_clone(folder, package, is_alone=len(repos) == 1) for folder in repos]
        self.clones: dict[str, Repository | None] = {item.package: item for item in clones}
        """The packages under test. None stands for the current repository, if that holds the package."""
        if len(self.clones) < len(clones):
            held = ", ".join(f"{item.top} holds {item.package}" for item in clones)
            raise UsageError(f"each --repo has to hold another package, and {held}. Leave one out.")
        if package and clones and package not in self.clones:
            raise UsageError(f"--package {package} is in none of the clones, which hold {', '.join(self.clones)}.")
        self.clones = self.clones or {package or RETURNN: None}
        if self._returnn and RETURNN in self.clones:
            raise UsageError("--returnn holds RETURNN fixed, and goes with --package NAME or another package's --repo.")

    def resolver(
        self, environment: Environment, trees: Trees, processes: ProcessGroup, note: Callable[[str], None]
    ) -> AnyResolver:
        of_returnn = Workspace(RETURNN, environment, trees, processes, note=note)
        fixed = () if RETURNN in self.clones else (self._fixed(of_returnn),)
        workspaces = [replace(of_returnn, package=name, given_repository=item) for name, item in self.clones.items()]
        if len(workspaces) > 1:
            return JointResolver(list(map(Resolver, workspaces)), fixed)
        return Resolver(replace(workspaces[0], fixed=fixed), self._default)

    def _fixed(self, workspace: Workspace) -> Package:
        if self._folder and self._commit:
            return Resolver(replace(workspace, given_repository=Repository(self._folder))).resolve(self._commit).package
        if self._folder:
            places = (place for place in (self._folder / RETURNN, self._folder) if (place / "log.py").is_file())
            if place := next(places, None):
                return Folders(workspace).folder_alone(place)
            raise UsageError(f"--returnn {self._returnn} has no returnn/ package. Give a checkout of RETURNN.")
        if not self._returnn and not workspace.environment.has(RETURNN):
            step = "Install it, or give --returnn DIR or --returnn pypi:VERSION."
            raise UsageError(f"the revisions of {', '.join(self.clones)} need one RETURNN to hold fixed. {step}")
        return Resolver(workspace).resolve(self._returnn or "installed").package


def _folder_and_commit(returnn: str) -> tuple[Path | None, str | None]:
    """Split `DIR@COMMIT`, either of which may hold a further @. A release or `installed` has neither."""
    if returnn.startswith("pypi:") or returnn == "installed":
        return None, None
    for end in [len(returnn), *(index for index in reversed(range(1, len(returnn))) if returnn[index] == "@")]:
        if os.path.isdir(returnn[:end]):
            return Path(returnn[:end]).absolute(), returnn[end + 1 :] or None
    raise UsageError(f"--returnn {returnn}: no such folder. Give DIR, DIR@COMMIT, pypi:VERSION or installed.")


def _clone(folder: Path, package: str | None, is_alone: bool) -> Repository:
    """Open a clone. Among several, `package` names the one whose own name cannot be inferred."""
    if is_alone or not package:
        return Repository(folder, package)
    try:
        return Repository(folder, None)
    except UsageError:
        return Repository(folder, package)
