"""Releases, named `pypi:VERSION`, from the package indexes that the user's own settings name."""

import functools
import re
from pathlib import Path

from packaging.version import InvalidVersion, Version

from shapeguard.core.errors import SwappedError, UsageError
from shapeguard.core.revision import RETURNN, Package, Revision
from shapeguard.revisions.distributions import distribution_name
from shapeguard.revisions.index.releases import ReleaseSource
from shapeguard.revisions.kinds import Line, RevisionKind

# RETURNN's commits of this day moved its code into the package.
_FIRST_WITH_PACKAGE = Version("1.20200805")


class Releases(RevisionKind):
    @functools.cached_property
    def _name(self) -> str:
        package = self.workspace.package
        return package if package == RETURNN else distribution_name(package, self.workspace.environment)

    @property
    def _source(self) -> ReleaseSource:
        return self.workspace.overlays.source(self._name, self.workspace.environment)

    def resolve(self, name: str) -> Revision | None:
        if not name.startswith("pypi:"):
            return None
        try:
            version = self._source.catalog.latest() if name == "pypi:latest" else Version(name.removeprefix("pypi:"))
        except InvalidVersion:
            raise UsageError(f"{name} is not a version. Write pypi:1.20210922.145802 or pypi:latest.") from None
        return self._release(version)

    def between(self, good: Revision, bad: Revision) -> Line | None:
        if not good.release or not bad.release:
            return None
        low, high = Version(good.release), Version(bad.release)
        if low > high:
            raise SwappedError.of(good.label, bad.label)
        regular, yanked = self._source.catalog.between(low, high) if low < high else ([], [])
        return Line(list(map(self._release, regular)), list(map(self._release, yanked)))

    def _release(self, version: Version) -> Revision:
        workspace, day = self.workspace, re.match(r"1\.(\d{4})(\d\d)(\d\d)\.", str(version))
        package = Package(workspace.package, None)
        if not (workspace.package == RETURNN and day and version < _FIRST_WITH_PACKAGE):
            package = self._source.package(version, workspace.package)
        name, date, packages = f"pypi:{version}", "-".join(day.groups()) if day else "", (*workspace.fixed, package)
        return Revision(
            "release",
            name,
            name,
            workspace.environment,
            packages,
            release=str(version),
            date=date,
            distribution=self._name,
            url=self._source.catalog.page(version),
        )


def release_commit(package: Path) -> str | None:
    """Return the short sha that a release of RETURNN says it was made from."""
    info = package / "_setup_info_generated.py"
    match = re.search(r"\+git\.([0-9a-f]+)", info.read_text()) if info.is_file() else None
    return match[1] if match else None
