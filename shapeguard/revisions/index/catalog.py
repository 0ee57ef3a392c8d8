"""Decides which index a release comes from: the first that has it, so that a private one goes before a public one."""

import contextlib
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urljoin

from packaging.utils import canonicalize_name
from packaging.version import Version

from shapeguard.core.errors import UnfinishedError, UsageError
from shapeguard.core.revision import RETURNN
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions.index import settings
from shapeguard.revisions.index.offer import Offer
from shapeguard.revisions.index.settings import Index

if TYPE_CHECKING:
    from shapeguard.revisions.index.client import IndexClient


class Catalog:
    def __init__(self, package: str, environment: Environment, note: Callable[[str], None]) -> None:
        self._package, self._environment, self._note = package, environment, functools.cache(note)
        self.settings = settings.read(package, environment.executable)
        self._offers = functools.cache(self._list)

    @functools.cached_property
    def client(self) -> "IndexClient":
        # Its libraries are slow to import, and a run on cached releases does not need them.
        from shapeguard.revisions.index.client import IndexClient

        return IndexClient(self.settings, self._environment.python, self._note)

    def find(self, version: Version) -> Offer:
        """Return a release as the first index that has it offers it. Raise if that may be another project's."""
        offer = next(filter(None, (self._offer(index, version) for index in self.settings.indexes)), None)
        if offer is None:
            raise self._unknown(version)
        first = next(filter(self._offers, self.settings.indexes))
        # A version of RETURNN is the time of one commit, whichever index has it.
        if offer.source != first and self._package != RETURNN and offer.source not in self._of_one_project():
            if known := next(filter(None, (self._offer(index, version) for index in self._of_one_project())), None):
                return known
            raise UsageError(
                f"{first} has {self._package}, but no release {version}. The one at {offer.source} may be "
                "a stranger's, as the two share no file. If you mean it, name only that index in the settings."
            )
        return offer

    def rivals(self, offer: Offer) -> list[Index]:
        """Return the later indexes that have another file of the same name. PyPI is never the private one."""
        found = []
        for index in self.settings.indexes[self.settings.indexes.index(offer.source) + 1 :]:
            with contextlib.suppress(UnfinishedError):
                other = None if index.is_pypi else self._offers(index).get(offer.version)
                if other and offer.is_same_file(other) is False:
                    found.append(index)
        return found

    def latest(self) -> Version:
        """Return the newest release that can be installed."""
        offers = [offer for index in self._of_one_project() for offer in self._offers(index).values()]
        if not offers:
            raise self._nowhere()
        fitting = [offer for offer in offers if offer.fits and not offer.link.is_yanked]
        if not fitting:
            python = self._environment.python
            raise UsageError(f"no release of {self._package} at {offers[0].source} is for Python {python} here.")
        return max(fitting, key=lambda offer: (offer.is_regular, offer.version)).version

    def between(self, low: Version, high: Version) -> tuple[list[Version], list[Version]]:
        """Return the releases between two others, and apart from them the yanked ones. Neither has pre-releases."""
        found = [self.find(end) for end in (low, high)]
        indexes, ends = self._of_one_project(*(end.source for end in found)), {end.version for end in found}
        offers = [offer for index in indexes for offer in self._offers(index).values() if low < offer.version < high]
        regular = {offer.version for offer in offers if offer.is_regular} - ends
        yanked = {offer.version for offer in offers if offer.link.is_yanked and not offer.version.is_prerelease}
        return sorted(regular), sorted(yanked - regular - ends)

    def _of_one_project(self, *wanted: Index) -> list[Index]:
        """Return the first index that has the package, and the `wanted` ones.

        A later index counts too if it has one of their files, so that the first is a mirror of a part of it.
        Otherwise its package may be a stranger's of the same name.
        """
        found: list[Index] = []
        others: list[Index] = []
        for index in self.settings.indexes:
            try:
                if self._offers(index):
                    (others if found and index not in wanted else found).append(index)
            except UnfinishedError as error:
                if not found or index in wanted:
                    raise
                self._note(f"{error}; it is left out, as an earlier index has {self._package}")
        # The list grows on the way, as two mirrors may share files only with a third index.
        for index in found:
            found += (other for other in others if other not in found and self._share_a_file(index, other))
        for index in (index for index in others if index not in found):
            self._note(f"{self._package} at {index} is left out, as it shares no file with the earlier indexes")
        return sorted(found, key=self.settings.indexes.index)

    def _share_a_file(self, one: Index, other: Index) -> bool:
        offers = self._offers(other)
        return any(own.is_same_file(offers[version]) for version, own in self._offers(one).items() if version in offers)

    def _unknown(self, version: Version) -> UsageError:
        """Return the error for a release that no index has."""
        versions = sorted({known for index in self._of_one_project() for known in self._offers(index)})
        if not versions:
            return self._nowhere()
        near = [item for item in versions if item < version][-1:] + [item for item in versions if item > version][:1]
        choices = " or ".join(f"pypi:{other}" for other in near)
        is_unlike_returnns = self._package == RETURNN and not re.match(r"1\.\d{8}", str(version))
        hint = " For another library, give --package." if is_unlike_returnns else ""
        return UsageError(f"unknown revision: {self._package} has no release {version}. The nearest: {choices}.{hint}")

    def _nowhere(self) -> UsageError:
        places = ", ".join(map(str, self.settings.indexes)) or "none"
        return UsageError(f"no index has {self._package}. The settings of pip and uv name these: {places}.")

    def source_digest(self, version: Version) -> str:
        """Return a digest of all that decides which file a release is, as far as that shows without the network."""
        parts: list[object] = [self._environment.python.split(".")[:2], self._environment.machine]
        for index in self.settings.indexes:
            if not index.is_local:
                parts.append(str(index))
            elif offer := self._offer(index, version):
                parts.append(offer.link.url)
                if offer.link.is_file and offer.link.file_path.is_file():
                    parts.append((offer.link.file_path.stat().st_size, offer.link.file_path.stat().st_mtime_ns))
                break
            elif self._offers(index) and self._package != RETURNN:
                parts.append(str(index))
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def page(self, version: Version) -> str | None:
        """Return a release's page on PyPI, unless another index may have a private package of this name."""
        before_pypi = itertools.takewhile(lambda index: not index.is_pypi, self.settings.indexes)
        if self._package != RETURNN and any(map(self._may_have, before_pypi)):
            return None
        return urljoin(settings.default_url(), f"/project/{canonicalize_name(self._package)}/{version}/")

    def _offer(self, index: Index, version: Version) -> Offer | None:
        offers = self._offers(index)
        # As for installers, 2.0 also stands for 2.0+cpu.
        local = (offers[item] for item in sorted(offers) if item.local and item.public == str(version))
        return offers.get(version) or next(local, None)

    def _list(self, index: Index) -> dict[Version, Offer]:
        return self.client.offers(index, self._package) if self._may_have(index) else {}

    def _may_have(self, index: Index) -> bool:
        name = canonicalize_name(self._package)
        if not index.is_local or os.path.isfile(index.location):
            return True
        if not index.is_flat:
            return Path(index.location, name).is_dir()
        files = os.listdir(index.location) if os.path.exists(index.location) else []
        return any(canonicalize_name(file).startswith(name + "-") or re.search(r"\.html?$", file) for file in files)
