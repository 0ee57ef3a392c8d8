"""Releases, named `pypi:VERSION`, from the package indexes that the user's own settings name."""

import functools
import os
import re
import shutil
from pathlib import Path

from packaging.version import InvalidVersion, Version

from shapeguard.core.errors import SwappedError, UnfinishedError, UntestableError, UsageError
from shapeguard.core.revision import RETURNN, Package, Revision
from shapeguard.revisions.index.catalog import Catalog
from shapeguard.revisions.index.offer import Offer
from shapeguard.revisions.kinds import RevisionKind

# RETURNN's commits of this day moved its code into the package.
_FIRST_WITH_PACKAGE = Version("1.20200805")


class Releases(RevisionKind):
    @functools.cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self.workspace.package, self.workspace.environment, self.workspace.note)

    def resolve(self, name: str) -> Revision | None:
        if not name.startswith("pypi:"):
            return None
        try:
            version = self._catalog.latest() if name == "pypi:latest" else Version(name.removeprefix("pypi:"))
        except InvalidVersion:
            raise UsageError(f"{name} is not a version. Write pypi:1.20210922.145802 or pypi:latest.") from None
        return self._release(version)

    def between(self, good: Revision, bad: Revision) -> list[Revision] | None:
        if not good.release or not bad.release:
            return None
        low, high = Version(good.release), Version(bad.release)
        if low > high:
            raise SwappedError.of(good.label, bad.label)
        return list(map(self._release, self._catalog.between(low, high))) if low < high else []

    def _release(self, version: Version) -> Revision:
        workspace, day = self.workspace, re.match(r"1\.(\d{4})(\d\d)(\d\d)\.", str(version))
        package = Package(workspace.package, None)
        if not (workspace.package == RETURNN and day and version < _FIRST_WITH_PACKAGE):
            package = Package(workspace.package, f"pypi-{version}-{self._catalog.source_digest(version)}")
            workspace.trees.add(package, functools.partial(self._fetch, version))
        name, date, packages = f"pypi:{version}", "-".join(day.groups()) if day else "", (*workspace.fixed, package)
        return Revision("release", name, name, workspace.environment, packages, release=str(version), date=date)

    def _fetch(self, version: Version, root: Path) -> None:
        from shapeguard.revisions.index.install import install

        workspace, catalog = self.workspace, self._catalog
        try:
            offer = catalog.find(version)
        except (UnfinishedError, UsageError):
            # A version of RETURNN is the time of one commit, so a copy from any index will do.
            earlier = workspace.package == RETURNN and workspace.trees.last_used(RETURNN, f"pypi-{version}-")
            if not earlier:
                raise
            workspace.note(f"no index gives RETURNN {version}, so the copy in the cache is used")
            shutil.copytree(earlier, root)
            return
        if not offer.fits:
            needs = f"needs Python {offer.link.requires_python}, and " if offer.link.requires_python else ""
            raise UntestableError(f"{offer.link.filename} {needs}is not for Python {workspace.environment.python} here")
        self._tell_source(offer)
        file = catalog.client.download(offer, workspace.processes.scratch / "downloads")
        python = workspace.environment.executable
        shutil.move(
            install(file, workspace.package, offer.version, python, catalog.settings, workspace.processes), root
        )

    def _tell_source(self, offer: Offer) -> None:
        indexes = self._catalog.settings.indexes
        remarks = [f"fetching {self.workspace.package} {offer.version} from {offer.source}"]
        for index in indexes[: indexes.index(offer.source)]:
            if index.is_local and not os.path.exists(index.location):
                remarks.append(f"{index} would come first, but does not exist")
        remarks += (f"{index} has another file of that name" for index in self._catalog.rivals(offer))
        self.workspace.note("; ".join(remarks))


def release_commit(package: Path) -> str | None:
    """Return the short sha that a release of RETURNN says it was made from."""
    info = package / "_setup_info_generated.py"
    match = re.search(r"\+git\.([0-9a-f]+)", info.read_text()) if info.is_file() else None
    return match[1] if match else None
