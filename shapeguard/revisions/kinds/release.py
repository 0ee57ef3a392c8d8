"""Releases, named `pypi:VERSION`, from the package index that the user's own settings name."""

import functools
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import uv
from packaging.version import InvalidVersion, Version

from shapeguard.core.errors import SwappedError, UnfinishedError, UsageError
from shapeguard.core.revision import RETURNN, Revision
from shapeguard.revisions.kinds import RevisionKind, Workspace

# RETURNN's commits of this day moved its code into the package.
_FIRST_WITH_PACKAGE = Version("1.20200805")


class Releases(RevisionKind):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._processes, self._package = workspace.processes, workspace.package

    def resolve(self, name: str) -> Revision | None:
        if not name.startswith("pypi:"):
            return None
        try:
            return self._release(self._versions[-1] if name == "pypi:latest" else Version(name.removeprefix("pypi:")))
        except InvalidVersion:
            raise UsageError(f"{name} is not a version. Write pypi:1.20210922.145802 or pypi:latest.") from None

    def between(self, good: Revision, bad: Revision) -> list[Revision] | None:
        if not good.release or not bad.release:
            return None
        low, high = Version(good.release), Version(bad.release)
        if low > high:
            raise SwappedError.of(good.label, bad.label)
        return [self._release(version) for version in self._versions if low < version < high] if low < high else []

    def _release(self, version: Version) -> Revision:
        day = re.match(r"1\.(\d{4})(\d\d)(\d\d)\.", str(version))
        content = None if self._package == RETURNN and day and version < _FIRST_WITH_PACKAGE else f"pypi-{version}"
        packages = self.workspace.packages(content, functools.partial(self._fetch, version))
        name, date = f"pypi:{version}", "-".join(day.groups()) if day else ""
        return Revision("release", name, name, self.workspace.environment, packages, release=str(version), date=date)

    @functools.cached_property
    def _versions(self) -> list[Version]:
        listing = self._pip("index", "versions", "--json", "--ignore-requires-python", self._package)
        if not listing:
            raise UnfinishedError(
                f"pip cannot list the releases of {self._package}. Check the network with `pip index versions`."
            )
        return sorted(map(Version, json.loads(listing)["versions"]))

    @functools.cached_property
    def _uv_environ(self) -> dict[str, str]:
        """The variables for uv. It does not read pip's settings, so it gets pip's index unless it has its own."""
        environ = dict(os.environ)
        if not {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & environ.keys():
            index = environ.get("PIP_INDEX_URL") or self._pip("config", "get", "global.index-url")
            if index:
                environ["UV_DEFAULT_INDEX"] = index
        return environ

    def _pip(self, *args: str) -> str:
        done = self._processes.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *args])
        return "" if done.returncode else done.stdout.strip()

    def _fetch(self, version: Version, target: Path) -> None:
        # pip refuses the releases of 2020, whose metadata says 1.0.0 until they are built.
        folder = tempfile.mkdtemp(dir=self._processes.scratch)
        options = ["--quiet", "--no-deps", "--link-mode=copy", "--python", sys.executable, "--target", folder]
        command = [uv.find_uv_bin(), "pip", "install", *options, f"{self._package}=={version}"]
        done = self._processes.run(command, self._uv_environ)
        if done.returncode and version not in self._versions:
            near = [v for v in self._versions if v < version][-1:] + [v for v in self._versions if v > version][:1]
            choices = " or ".join(f"pypi:{other}" for other in near)
            raise UsageError(f"unknown revision: {self._package} has no release {version}. The nearest: {choices}.")
        if done.returncode or not Path(folder, self._package).is_dir():
            raise UnfinishedError(f"uv cannot fetch {self._package} {version}: {' '.join(done.stderr.split())[-400:]}")
        shutil.move(Path(folder, self._package), target)


def release_commit(package: Path) -> str | None:
    """Return the short sha that a release of RETURNN says it was made from."""
    info = package / "_setup_info_generated.py"
    match = re.search(r"\+git\.([0-9a-f]+)", info.read_text()) if info.is_file() else None
    return match[1] if match else None
