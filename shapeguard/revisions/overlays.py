"""Works out a revision's overlay: the few distributions that it needs in place of, or besides, the interpreter's."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.requirements import Requirement
from packaging.version import Version

from shapeguard.core.errors import ShapeguardError, UntestableError, UsageError
from shapeguard.core.revision import RETURNN, Distribution, Move, Package, Pins, Revision
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions import distributions
from shapeguard.revisions.distributions import Metadata, installed_in, is_version, requirements_of
from shapeguard.revisions.index.releases import ReleaseSource
from shapeguard.revisions.trees import Trees
from shapeguard.system.processes import ProcessGroup
from shapeguard.system.store import Store
from shapeguard.system.threads import side_by_side

Overlay = tuple[Distribution, ...]

_FRAMEWORKS = "torch", "tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-macos", "jax", "jaxlib"
"""These take gigabytes, and are fetched only for a pin of their own."""


class _Request(NamedTuple):
    environment: Environment
    releases: tuple[tuple[str, Package], ...]
    """The packages under test that need dependencies, each with its distribution."""
    pins: Pins


class Overlays:
    def __init__(self, trees: Trees, processes: ProcessGroup, note: Callable[[str], None]) -> None:
        self._trees, self._processes, self._note = trees, processes, note
        self._store = Store(trees.home.parent / "overlays")
        self._dated: set[_Request] = set()
        self._known: dict[_Request, Overlay | UntestableError] = {}
        self.source = functools.cache(self._source)

    def of(self, revision: Revision) -> Overlay:
        """Return the overlay, or raise `UntestableError`. It is kept, so that new releases do not change a result."""
        request = _request_of(revision)
        if request and request not in self._known:
            try:
                stored = self._stored(request)
                self._known[request] = self._resolved(request) if stored is None else stored
            except UntestableError as error:
                self._known[request] = error
        known = self._known[request] if request else ()
        if isinstance(known, UntestableError):
            raise known
        return known

    def forget_failures(self) -> None:
        self._known = {request: item for request, item in self._known.items() if not isinstance(item, UntestableError)}

    @contextlib.contextmanager
    def of_its_time(self, revision: Revision) -> Iterator[Callable[[], None] | None]:
        """Give a release the dependencies of its day for a while, if they differ. Yield a function that keeps them.

        A release seldom bounds its dependencies from above, and their later versions can break it.
        """
        request, older = _request_of(revision), None
        with contextlib.suppress(ShapeguardError):
            if request and revision.has_dependencies and request not in self._dated:
                self._dated.add(request)
                usual, catalog = self.of(revision), self.source(revision.distribution, revision.environment).catalog
                published = catalog.find(Version(str(revision.release))).link.upload_time
                older = self._overlay(*request, (published + timedelta(days=1)).isoformat()) if published else None
        if not request or older is None or older == usual:
            yield None
            return
        self._known[request] = older
        try:
            yield lambda: self._store.put(_digest(request), msgspec.json.encode(older))
        finally:
            self._known[request] = older if self._stored(request) == older else usual

    def is_known(self, revision: Revision) -> bool:
        """Return whether `of` answers without fetching anything."""
        return not (request := _request_of(revision)) or request in self._known or self._stored(request) is not None

    def fetch(self, revisions: Iterable[Revision]) -> None:
        """Fetch all that these revisions need, side by side. A failure shows when it is asked for."""
        side_by_side(self.folders, revisions)

    def folders(self, revision: Revision) -> list[Path]:
        # RETURNN is one of the revision's packages.
        packages = [self.package(item, revision.environment) for item in self.of(revision) if item.name != RETURNN]
        side_by_side(self._trees.root, packages)
        try:
            return list(map(self._trees.folder, packages))
        except UsageError as error:
            # The pins have been fetched before. This is a dependency, which the user has not named.
            raise UntestableError(str(error).rstrip(".")) from None

    def package(self, item: Distribution, environment: Environment) -> Package:
        name = item.name.replace("-", "_")
        if not item.site:
            return self.source(item.name, environment).package(Version(item.version), name)
        entries = sorted(distributions.entries_of(distributions.in_folders([item.site])[item.name]))

        def link(root: Path) -> None:
            root.mkdir()
            for entry in entries:
                (root / entry).symlink_to(Path(item.site, entry))

        return self._trees.add(Package(name, f"site-{_digest(item, entries)[:16]}"), link)

    def metadata(self, item: Distribution, environment: Environment) -> Metadata:
        if item.site or _is_installed(item, environment):
            return (
                distributions.in_folders([item.site])[item.name] if item.site else installed_in(environment)[item.name]
            )
        return distributions.in_folders([self._trees.folder(self.package(item, environment))])[item.name]

    def versions(self, revision: Revision) -> dict[str, str]:
        """Return the version of each distribution that builds at a revision can import."""
        installed = {name: item.version for name, item in installed_in(revision.environment).items()}
        return installed | {item.name: item.version for item in self.of(revision)}

    def moves(self, before: Revision, after: Revision) -> list[Move]:
        """Return the distributions whose versions differ, other than the packages under test."""
        if before.environment == after.environment and self.of(before) == self.of(after):
            return []
        old, new = map(self.versions, (before, after))
        names = {*old, *new} - {
            part.distribution for side in (before, after) for part in (side, *side.parts) if part.kind != "pins"
        }
        return [Move(name, old.get(name), new.get(name)) for name in sorted(names) if old.get(name) != new.get(name)]

    def _source(self, name: str, environment: Environment) -> ReleaseSource:
        return ReleaseSource(name, environment, self._trees, self._processes, self._note)

    def _stored(self, request: _Request) -> Overlay | None:
        stored = self._store.get(_digest(request))
        return None if stored is None else msgspec.json.decode(stored, type=Overlay)

    def _resolved(self, request: _Request) -> Overlay:
        overlay = self._overlay(*request)
        self._store.put(_digest(request), msgspec.json.encode(overlay))
        return overlay

    def _overlay(
        self, environment: Environment, releases: Iterable[tuple[str, Package]], pins: Pins, before: str | None = None
    ) -> Overlay:
        pinned = pins.by_name
        overlay = {name: item for name, item in pinned.items() if not _is_installed(item, environment)}
        tested = {name: distributions.in_folders([self._trees.folder(package)])[name] for name, package in releases}
        side_by_side(lambda item: self.metadata(item, environment), overlay.values())
        needs = [need for item in tested.values() for need in requirements_of(item, environment)]
        for item in pinned.values():
            if item.name != RETURNN and (item.name in overlay or item.extras or item in pins.moved):
                own = requirements_of(self.metadata(item, environment), environment, item.extras)
                needs += (need for need in own if item in pins.moved or need.name not in pinned)
        versions = {name: item.version for name, item in (installed_in(environment) | overlay | tested).items()}
        held = {*tested, *(item.name for item in pins.fixed + pins.moved), *_FRAMEWORKS}
        if before:
            # What a framework requires stays, or the framework would no longer be imported.
            held |= {need.name for need in _needs_of_frameworks(environment) if _is_met(need, versions)}
        if pins.is_complete:
            needs = [need for need in needs if need.name in (item.name for item in (*pins.loose, *pins.later))]
        needs = [need for need in needs if need.name not in held]
        if unmet := [need for need in needs if before or not _is_met(need, versions)]:
            known = {(item.name, item.version): item for item in (*pins.loose, *pins.later)}
            for name, version in self._resolve(environment, unmet, needs, versions, held, pins, before).items():
                if not (name in versions and is_version(versions[name], version)):
                    overlay[name] = known.get((name, version)) or Distribution(name, version)
        return tuple(item for _, item in sorted(overlay.items()) if not _is_installed(item, environment))

    def _resolve(
        self,
        environment: Environment,
        unmet: list[Requirement],
        needs: list[Requirement],
        versions: dict[str, str],
        held: set[str],
        pins: Pins,
        before: str | None,
    ) -> dict[str, str]:
        from shapeguard.revisions.index.resolve import resolve

        installed = installed_in(environment)
        wishes = [f"{need.name}{need.specifier}" for need in _needs_of_frameworks(environment)]
        # A pin that has to give way moves no further than the other list has it.
        ends = ((item.name, [item.version, versions.get(item.name, "0")]) for item in pins.later)
        wishes += (f"{name}<={max(map(Version, both)).public}" for name, both in ends)
        # No index has a local build, such as 2.0+cpu, or a package that is installed from a folder.
        local = (name for name, item in installed.items() if "+" in item.version or item.read_text("direct_url.json"))
        return resolve(
            list(map(str, unmet)),
            constraints=[f"{need.name}{need.specifier}" for need in needs],
            wishes=wishes,
            versions=versions,
            held={*held, *local} - {need.name for need in unmet},
            before=before,
            python=environment.executable,
            settings=self.source(unmet[0].name, environment).catalog.settings,
            processes=self._processes,
        )


def _request_of(revision: Revision) -> _Request | None:
    releases = tuple((part.distribution, part.package) for part in revision.each_part if part.has_dependencies)
    return _Request(revision.environment, releases, revision.pins) if releases or any(revision.pins) else None


def _needs_of_frameworks(environment: Environment) -> list[Requirement]:
    frameworks = (item for name, item in installed_in(environment).items() if name in _FRAMEWORKS)
    return [need for item in frameworks for need in requirements_of(item, environment)]


def _is_installed(item: Distribution, environment: Environment) -> bool:
    installed = installed_in(environment).get(item.name)
    return installed is not None and is_version(installed.version, item.version)


def _is_met(need: Requirement, versions: Mapping[str, str]) -> bool:
    return need.name in versions and need.specifier.contains(versions[need.name], prereleases=True)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
