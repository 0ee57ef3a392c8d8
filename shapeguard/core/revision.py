"""A revision: one version of the packages that a model is built with, such as RETURNN, and their environment."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from shapeguard.core.loaders import FRAMEWORKS
from shapeguard.probe.protocol.environment import Environment

RETURNN = "returnn"
UPSTREAM = "https://github.com/rwth-i6/returnn"


def display_name(package: str) -> str:
    return "RETURNN" if package == RETURNN else package


def names_editable_files(spec: str) -> bool:
    """Return whether a revision's name stands for files that can change, such as a working tree."""
    return bool(re.search(r"(^|@)(worktree|installed)(,|$)", spec))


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


class Distribution(NamedTuple):
    """One version of what an installer installs, by its canonical name."""

    name: str
    version: str
    site: str = ""
    """The folder in which an environment has it installed. Otherwise it comes from an index."""
    extras: tuple[str, ...] = ()


class Pins(NamedTuple):
    """The distributions that a revision asks for on top of its interpreter's. `revisions.overlays` adds their needs."""

    fixed: tuple[Distribution, ...] = ()
    moved: tuple[Distribution, ...] = ()
    """On the way between two environments: those that have been moved."""
    loose: tuple[Distribution, ...] = ()
    later: tuple[Distribution, ...] = ()
    """The others, as they are at the start and at the end. They give way to what a moved one requires."""
    is_complete: bool = False
    """Whether no further distribution is to be added."""

    @property
    def by_name(self) -> dict[str, Distribution]:
        return {item.name: item for item in (*self.loose, *self.fixed, *self.moved)}

    def moving(self, *items: Distribution) -> "Pins":
        """Return the pins with these moved too, or moved elsewhere."""
        return self._replace(moved=tuple(sorted({item.name: item for item in (*self.moved, *items)}.values())))


class Move(NamedTuple):
    """A distribution whose version differs between two revisions. None means that it is absent."""

    name: str
    before: str | None
    after: str | None
    is_cause: bool | None = None
    """Beside a culprit: whether the change shows with this move, and without the culprit. None means unknown."""

    def __str__(self) -> str:
        return f"{self.name} {self.before or 'absent'} -> {self.after or 'absent'}"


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
    """With several clones, the revision of each. For an environment, that of a clone which is held fixed."""
    moved: int = -1
    """In their merged history, the part that differs from the step before. It gives the commit, date and subject."""
    pins: Pins = field(default=Pins(), repr=False)
    distribution: str = ""
    """For a release, or a step between two environments: the distribution that it is a version of."""
    url: str | None = field(default=None, compare=False, repr=False)
    """The web page of a commit or a release, if one is known."""

    @property
    def lasting_name(self) -> str:
        """Its name in a command that is run later, when a branch may have moved on."""
        return self.label if self.kind == "commit" else self.spec

    @property
    def is_environment(self) -> bool:
        """Whether it is a whole environment, and no version of one package."""
        return self.kind in ("env", "req", "pins")

    @property
    def is_library_release(self) -> bool:
        """Whether it is a version of a distribution other than RETURNN: fetched, installed or pinned."""
        return self.distribution not in ("", RETURNN)

    @property
    def has_dependencies(self) -> bool:
        """Whether it is a release that gets what it requires. RETURNN's run on what the interpreter has."""
        return self.kind == "release" and self.is_library_release

    @property
    def each_part(self) -> tuple["Revision", ...]:
        """A revision for each package under test. The other packages are held fixed."""
        return self.parts if self.parts or self.is_environment else (self,)

    @property
    def moved_part(self) -> "Revision":
        return self if self.is_environment else self.each_part[self.moved]

    @property
    def moved_name(self) -> str | None:
        """The name of the distribution or package that a culprit is a version of. A whole environment has none."""
        return self.moved_part.distribution or (None if self.is_environment else self.package.name)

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
        return self.packages[: len(self.packages) - len(self.each_part)]

    @property
    def identity(self) -> Hashable:
        """Equal for revisions that run the same code."""
        return self.environment, self.packages, self.pins

    def has(self, framework: str) -> bool:
        """Return whether builds can import a framework. The empty name stands for none."""
        brought = *(item.name for item in self.packages), *self.pins.by_name
        return not framework or self.environment.has(framework) or framework in brought

    @property
    def versions(self) -> dict[str, str]:
        """The versions of Python and of the frameworks."""
        versions = {"python": self.environment.python}
        installed = (item.partition("-")[::2] for item in self.environment.distributions)
        for name, version in (*installed, *(item[:2] for item in self.pins.by_name.values())):
            if (framework := re.sub(r"[_-](cpu|gpu|macos)$", "", name.lower())) in FRAMEWORKS:
                versions[framework] = version.partition("+")[0]
        return versions


class Origin(Struct, frozen=True, forbid_unknown_fields=True):
    """The revision at which a golden's snapshot was recorded."""

    revision: str
    commit: str | None
    environment: dict[str, str]
