"""Reads what installers have recorded of distributions: their versions, their requirements and their modules."""

import contextlib
import functools
import importlib.metadata
import pkgutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from shapeguard.probe.protocol.environment import DISTRIBUTIONS, Environment

Metadata = importlib.metadata.Distribution


def in_folders(folders: Iterable[Path | str]) -> dict[str, Metadata]:
    """Return the distributions by their canonical names. As for an import, the first folder wins."""
    found: dict[str, Metadata] = {}
    for item in importlib.metadata.distributions(path=list(map(str, folders))):
        # What an interrupted installer leaves behind has no name.
        with contextlib.suppress(TypeError, KeyError, InvalidVersion):
            Version(item.version)
            found.setdefault(canonicalize_name(item.name, validate=False), item)
    return found


@functools.cache
def installed_in(environment: Environment) -> dict[str, Metadata]:
    return in_folders(environment.path)


def requirements_of(item: Metadata, environment: Environment, extras: Collection[str] = ()) -> Iterator[Requirement]:
    for text in item.requires or ():
        with contextlib.suppress(InvalidRequirement):
            if applies(requirement := Requirement(text), environment, extras):
                requirement.name, requirement.marker = canonicalize_name(requirement.name), None
                yield requirement


def applies(requirement: Requirement, environment: Environment, extras: Collection[str] = ()) -> bool:
    python = {"python_full_version": environment.python, "python_version": ".".join(environment.python.split(".")[:2])}
    marker = requirement.marker
    return not marker or any(marker.evaluate({**python, "extra": extra}) for extra in ("", *extras))


def is_version(installed: str, pinned: str) -> bool:
    """Return whether an installer would leave a version in place for a pin, as it leaves 2.0+cpu for 2.0."""
    return SpecifierSet(f"=={pinned}").contains(installed, prereleases=True)


def entries_of(item: Metadata) -> set[str]:
    """Return the names of the files and folders that a distribution has at the top of its installation."""
    listed = {path.parts[0] for path in item.files or ()} - {"..", "__pycache__"}
    stated = (item.read_text("top_level.txt") or "").split()
    names = {*listed, *stated, *(name + ".py" for name in stated)}
    return {name for name in names if Path(str(item.locate_file(name))).exists()}


def module_name(name: str) -> str:
    """Return the likeliest import name of a distribution. An import name stays as it is."""
    known = {canonicalize_name(distribution): module for module, distribution in DISTRIBUTIONS.items()}
    return known.get(canonicalize_name(name)) or name.replace("-", "_").replace(".", "_")


def distribution_name(module: str, environment: Environment) -> str:
    """Return the distribution that provides a module: the installed one, a well-known one, or that of its name."""
    installed, own = installed_in(environment), canonicalize_name(module)
    if own not in installed and environment.has(module):
        for name, item in installed.items():
            if not entries_of(item).isdisjoint([module, module + ".py"]):
                return name
    return canonicalize_name(DISTRIBUTIONS.get(module, own))


def main_module(folder: Path, name: str) -> str:
    """Return the module that a release is imported by: `name` if the folder has that, and else the largest."""
    modules = [item.name for item in pkgutil.iter_modules([str(folder)]) if item.name not in ("test", "tests")]
    if name in modules or (folder / name).is_dir() or not modules:
        return name
    return max(modules, key=lambda module: (module.lower() == name.lower(), len(list((folder / module).rglob("*")))))
