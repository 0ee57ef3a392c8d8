"""Fetches the releases of one distribution into the cache, each without its dependencies."""

import functools
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from packaging.version import Version

from shapeguard.core.errors import UnfinishedError, UntestableError, UsageError
from shapeguard.core.revision import RETURNN, Package
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions.index.catalog import Catalog
from shapeguard.revisions.index.offer import Offer
from shapeguard.revisions.trees import Trees
from shapeguard.system.processes import ProcessGroup


class ReleaseSource:
    def __init__(
        self, name: str, environment: Environment, trees: Trees, processes: ProcessGroup, note: Callable[[str], None]
    ) -> None:
        self.catalog = Catalog(name, environment, note)
        self._name, self._environment = name, environment
        self._trees, self._processes, self._note = trees, processes, note

    def package(self, version: Version, name: str) -> Package:
        """Return a release as a package of this name. It is fetched when its folder is first needed."""
        package = Package(name, f"pypi-{version}-{self.catalog.source_digest(version)}")
        return self._trees.add(package, functools.partial(self._fetch, version))

    def _fetch(self, version: Version, root: Path) -> None:
        from shapeguard.revisions.index.install import install

        try:
            offer = self.catalog.find(version)
        except (UnfinishedError, UsageError):
            # A version of RETURNN is the time of one commit, so a copy from any index will do.
            earlier = self._name == RETURNN and self._trees.last_used(RETURNN, f"pypi-{version}-")
            if not earlier:
                raise
            self._note(f"no index gives RETURNN {version}, so the copy in the cache is used")
            shutil.copytree(earlier, root)
            return
        if not offer.fits:
            needs = f"needs Python {offer.link.requires_python}, and " if offer.link.requires_python else ""
            raise UntestableError(f"{offer.link.filename} {needs}is not for Python {self._environment.python} here")
        self._tell_source(offer)
        file = self.catalog.client.download(offer, self._processes.scratch / "downloads")
        python = self._environment.executable
        shutil.move(install(file, self._name, offer.version, python, self.catalog.settings, self._processes), root)

    def _tell_source(self, offer: Offer) -> None:
        indexes = self.catalog.settings.indexes
        remarks = [f"fetching {self._name} {offer.version} from {offer.source}"]
        for index in indexes[: indexes.index(offer.source)]:
            if index.is_local and not os.path.exists(index.location):
                remarks.append(f"{index} would come first, but does not exist")
        remarks += (f"{index} has another file of that name" for index in self.catalog.rivals(offer))
        self._note("; ".join(remarks))
