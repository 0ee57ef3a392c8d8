"""Environments as revisions: `env:PYTHON` is an interpreter as it is, and `req:FILE` puts pins on top of one.

The way from one to another moves one distribution at a time, each before those that it depends on.
"""

import contextlib
import graphlib
import os
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from shapeguard.core.errors import ShapeguardError, UsageError
from shapeguard.core.revision import RETURNN, Distribution, Package, Pins, Revision
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions.distributions import installed_in, is_version, requirements_of
from shapeguard.revisions.environment import describe_environment
from shapeguard.revisions.index import settings
from shapeguard.revisions.kinds import Line, RevisionKind
from shapeguard.revisions.kinds.folder import folder_alone
from shapeguard.revisions.requirements import read_pins

PREFIXES = "env:", "req:"


class Environments(RevisionKind):
    def resolve(self, name: str) -> Revision | None:
        workspace, place = self.workspace, os.path.expanduser(name[len("env:") :])
        if name.startswith("env:"):
            python = os.path.join(place, "bin/python") if os.path.isdir(place) else place
            environment = describe_environment(python, workspace.processes, [RETURNN, workspace.package], flag=name)
            return self._revision("env", name, name, environment, Pins())
        if name.startswith("req:"):
            indexes = settings.read("", workspace.environment.executable).indexes
            pins = read_pins(Path(place), workspace.environment, {item.address.rstrip("/") for item in indexes})
            return self._revision("req", name, name, workspace.environment, Pins(pins))
        return None

    def between(self, good: Revision, bad: Revision) -> Line | None:
        if not (good.is_environment or bad.is_environment):
            return None
        if not (good.is_environment and bad.is_environment):
            step = "Give two of env: and req:, or two revisions of one package."
            raise UsageError(f"there is no way from {good.label} to {bad.label} to search. {step}")
        old, new = self._distributions(good, good), self._distributions(bad, good)
        differing = [name for name in {*old, *new} if _differs(old.get(name), new.get(name))]
        # What the interpreter itself has cannot be taken away.
        order = self._in_order(
            [name for name in differing if name in new or name not in installed_in(good.environment)], old, new
        )
        line, fixed = [], tuple(item for item in good.pins.fixed if item.name not in order)
        for index, name in enumerate(order, 1):
            moved = tuple(sorted(new[other] for other in order[:index] if other in new))
            loose, later = (tuple(side[other] for other in order[index:] if other in side) for side in (old, new))
            pins = Pins(fixed, moved, loose, later, is_complete="env" in (good.kind, bad.kind))
            line.append(self._step(good.environment, pins, name))
        return Line(line)

    def finer(self, before: Revision, after: Revision) -> Line | None:
        """Return the releases of the distribution that has moved, if an index has both of its versions."""
        overlays, name = self.workspace.overlays, after.distribution
        if after.kind != "pins" or not after.release or not (old := overlays.versions(before).get(name)):
            return None
        new, pins = after.pins.by_name[name], after.pins.moving(*before.pins.moved)
        installer = overlays.metadata(new, after.environment).read_text("INSTALLER") if new.site else None
        # conda's build of a version is another than the index's.
        if (installer or "").strip() == "conda":
            return None
        start, end = Version(old), Version(new.version)
        try:
            found = overlays.source(name, after.environment).catalog.between(*sorted((start, end)))
        except UsageError:
            return None

        def steps(versions: list[Version]) -> list[Revision]:
            alike = sorted((item for item in versions if end.local in (None, item.local)), reverse=start > end)
            each = (pins.moving(Distribution(name, str(version), extras=new.extras)) for version in alike)
            return [self._step(after.environment, item, name) for item in each]

        return Line(*map(steps, found))

    def with_page(self, step: Revision) -> Revision:
        """Return a step with the page of the release that it moves to. An index has to have that release."""
        catalog = self.workspace.overlays.source(step.distribution, step.environment).catalog
        return replace(step, url=catalog.page(Version(str(step.release))))

    def with_dependency_alone(self, before: Revision, after: Revision, name: str) -> Revision | None:
        """Return the step that moves only one of the dependencies which the step `after` has taken along."""
        old, new = ({item.name: item for item in self.workspace.overlays.of(side)} for side in (before, after))
        version, own = self.workspace.overlays.versions(after).get(name), after.distribution
        if version is None:
            return None
        loose = *(item for item in after.pins.loose if item.name != own), *([old[own]] if own in old else [])
        pins = after.pins._replace(moved=before.pins.moved, loose=loose)
        return self._step(after.environment, pins.moving(new.get(name) or Distribution(name, version)), name)

    def _step(self, environment: Environment, pins: Pins, name: str) -> Revision:
        version = pins.by_name[name].version if name in pins.by_name else None
        spec, label = (f"{name}=={version}", f"{name} {version}") if version else (f"no {name}",) * 2
        return replace(self._revision("pins", spec, label, environment, pins), distribution=name, release=version)

    def _revision(self, kind: str, spec: str, label: str, environment: Environment, pins: Pins) -> Revision:
        workspace = self.workspace
        parts = workspace.held(environment, pins)
        fixed = workspace.fixed if workspace.is_returnn_given else ()
        if not fixed and all(part.package.name != RETURNN for part in parts):
            fixed = self._own_returnn(environment, pins)
        packages = *fixed, *(part.package for part in parts)
        return Revision(kind, spec, label, environment, packages, parts=parts, pins=pins)

    def _own_returnn(self, environment: Environment, pins: Pins) -> tuple[Package, ...]:
        pin = pins.by_name.get(RETURNN)
        if pin and not pin.site:
            return (self.workspace.overlays.package(pin, environment),)
        folder = Path(pin.site, RETURNN) if pin else dict(environment.modules).get(RETURNN)
        return (folder_alone(self.workspace.trees, RETURNN, Path(folder)),) if folder and os.path.isdir(folder) else ()

    def _distributions(self, revision: Revision, start: Revision) -> dict[str, Distribution]:
        """Return all that a revision has, as it can be put on top of the interpreter of `start`."""
        is_alike = len({tuple(side.environment.python.split(".")[:2]) for side in (revision, start)}) == 1
        installed = (
            Distribution(name, item.version, str(item.locate_file("")) if is_alike else "")
            for name, item in installed_in(revision.environment).items()
        )
        return {item.name: item for item in (*installed, *self.workspace.overlays.of(revision))}

    def _in_order(self, names: list[str], *sides: dict[str, Distribution]) -> list[str]:
        """Sort distributions so that each comes before its dependencies, which can then move with it."""
        sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter(dict.fromkeys(sorted(names), ()))
        environment = self.workspace.environment
        for item in (side[name] for side in sides for name in sorted(names) if name in side):
            with contextlib.suppress(ShapeguardError):
                needs = requirements_of(self.workspace.overlays.metadata(item, environment), environment, item.extras)
                for need in (need for need in needs if need.name in names and need.name != item.name):
                    sorter.add(need.name, item.name)
        try:
            return list(sorter.static_order())
        except graphlib.CycleError:
            return sorted(names)


def _differs(old: Distribution | None, new: Distribution | None) -> bool:
    return not (old and new and (is_version(old.version, new.version) or is_version(new.version, old.version)))
