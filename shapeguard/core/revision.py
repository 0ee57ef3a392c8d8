"""A revision: one version of the packages that a model is built with, such as RETURNN, and their environment."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from shapeguard.core.loaders import FRAMEWORKS
from shapeguard.probe.protocol.environment import Environment

RETURNN = "returnn"


def display_name(package: str) -> str:
    return "RETURNN" if package == RETURNN else package


class AbsentSubmodule(NamedTuple):
    """A submodule whose files the user's clone does not have. A checkout has an empty folder in its place."""

    path: str
    commit: str
    is_cloned: bool = False
    """Whether the submodule's repository is there, and only lacks the commit."""

    def __str__(self) -> str:
        if self.is_cloned:
            return f"the submodule {self.path} lacks its commit {self.commit[:9]}; run `git fetch` in it"
        return f"the submodule {self.path} is not checked out; run `git submodule update --init --recursive`"


class Package(NamedTuple):
    """One version of a package's source. `revisions.trees` gives it a folder to import it from."""

    name: str
    content: str | None
    """Equal for equal sources. None means that the revision lacks the package."""
    parent: str = ""
    """The folder of its checkout that it lies in, such as `src`."""
    absent: tuple[AbsentSubmodule, ...] = ()
    problem: str = ""
    """Why the revision lacks the package, if there is more to say."""
    is_partial: bool = False
    """Whether it is the top of its checkout, of which a copy holds only what builds need. See `revisions.partial`."""


@dataclass(frozen=True)
class Revision:
    """An environment, and the packages that are imported in place of any that it has installed."""

    kind: str
    spec: str
    """Its name on the command line."""
    label: str
    """Its name in reports."""
    environment: Environment = field(repr=False)
    packages: tuple[Package, ...]
    commit: str | None = None
    """A commit's full sha, or that of the HEAD below a working tree."""
    release: str | None = None
    date: str = ""
    subject: str = ""
    parts: tuple["Revision", ...] = field(default=(), repr=False)
    """With several clones, the revision of each."""
    moved: int = -1
    """In their merged history, the part that differs from the step before. It gives the commit, date and subject."""

    @property
    def each_part(self) -> tuple["Revision", ...]:
        """A revision for each package under test. The other packages are held fixed."""
        return self.parts or (self,)

    @property
    def moved_part(self) -> "Revision":
        return self.each_part[self.moved]

    def part_of(self, package: str) -> "Revision":
        return next(part for part in self.each_part if part.package.name == package)

    @property
    def package(self) -> Package:
        """The package under test, or of several the one that has moved."""
        return self.moved_part.packages[-1]

    @property
    def tested(self) -> tuple[Package, ...]:
        return tuple(part.package for part in self.each_part)

    @property
    def fixed(self) -> tuple[Package, ...]:
        return self.packages[: -len(self.each_part)]

    @property
    def identity(self) -> Hashable:
        """Equal for revisions that run the same code."""
        return self.environment, self.packages

    @property
    def versions(self) -> dict[str, str]:
        """The versions of Python and of the frameworks."""
        versions = {"python": self.environment.python}
        for distribution in self.environment.distributions:
            name, _, version = distribution.partition("-")
            if (framework := re.sub(r"_(cpu|gpu|macos)$", "", name.lower())) in FRAMEWORKS:
                versions[framework] = version.partition("+")[0]
        return versions


class Origin(Struct, frozen=True, forbid_unknown_fields=True):
    """The revision at which a golden's snapshot was recorded."""

    revision: str
    commit: str | None
    environment: dict[str, str]
