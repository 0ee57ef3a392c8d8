"""A package's releases, from the package index that the user's own settings name."""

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

from shapeguard.core.errors import UnfinishedError, UsageError
from shapeguard.core.revision import RETURNN, Revision
from shapeguard.system.processes import ProcessGroup

# The commits of this day moved the code into the package.
_FIRST_WITH_PACKAGE = Version("1.20200805")


class Releases:
    def __init__(self, processes: ProcessGroup, package: str) -> None:
        self._processes, self._package = processes, package

    def resolve(self, name: str) -> Revision:
        if name == "latest":
            return self._release(self._versions[-1])
        try:
            return self._release(Version(name))
        except InvalidVersion:
            raise UsageError(f"pypi:{name} is no version. Write pypi:1.20210922.145802 or pypi:latest.") from None

    def between(self, first: Revision, last: Revision) -> list[Revision]:
        """In order of version, without the two ends."""
        low, high = Version(first.release or ""), Version(last.release or "")
        return [self._release(version) for version in self._versions if low < version < high]

    def _release(self, version: Version) -> Revision:
        day = re.match(r"1\.(\d{4})(\d\d)(\d\d)\.", str(version))
        content = None if self._package == RETURNN and day and version < _FIRST_WITH_PACKAGE else f"pypi-{version}"
        fetch = functools.partial(self._fetch, version)
        return Revision("release", f"pypi:{version}", content, fetch, date="-".join(day.groups()) if day else "")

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
        """uv does not read pip's settings, so it is told of pip's index unless it has been given its own."""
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


def commit_of(package: Path) -> str | None:
    """The short sha that a released package was made from."""
    info = package / "_setup_info_generated.py"
    match = re.search(r"\+git\.([0-9a-f]+)", info.read_text()) if info.is_file() else None
    return match[1] if match else None
