"""From the names on a command line to revisions, and to the history between two of them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from shapeguard.core.errors import SwappedError, UsageError
from shapeguard.core.revision import RETURNN, Revision
from shapeguard.revisions import trees
from shapeguard.revisions.history import History, Node
from shapeguard.revisions.kinds import release as releases
from shapeguard.revisions.repository import UNSHALLOW, Repository
from shapeguard.system.processes import ProcessGroup


@dataclass(frozen=True)
class Span:
    history: History
    good: Node
    bad: Node


class Sources:
    def __init__(
        self,
        repo: Path | None,
        installed: Mapping[str, Path],
        cache: Path,
        processes: ProcessGroup,
        package: str = RETURNN,
        returnn: str | None = None,
    ) -> None:
        """`installed` are the building interpreter's. `returnn` is held fixed while another `package` varies."""
        if not package.isidentifier():
            raise UsageError(f"--package {package}: give the name under which a top-level package is imported.")
        if returnn and (package == RETURNN or not returnn.startswith(("pypi:", "installed"))):
            raise UsageError("--returnn goes with --package NAME, and is pypi:VERSION or installed.")
        self.package = package
        self.title = "RETURNN" if package == RETURNN else package
        self._given = Repository(repo, package) if repo else None
        self._installed = installed.get(package)
        self._processes = processes
        self._releases = releases.Releases(processes, package)
        self._trees = trees.Trees(cache / "trees", package)
        self._edits: dict[tuple[str, str], dict[str, tuple[str, str]] | None] = {}
        self._fixed: list[tuple[Sources, Revision]] = []
        if package != RETURNN:
            if not returnn and RETURNN not in installed:
                raise UsageError(
                    "--package needs one RETURNN to hold fixed. Install it, or give --returnn pypi:VERSION."
                )
            framework = Sources(None, installed, cache, processes)
            self._fixed.append((framework, framework.resolve(returnn or "installed")))

    @functools.cached_property
    def repository(self) -> Repository | None:
        if self._given:
            return self._given
        try:
            current = Repository(Path.cwd(), self.package)
        except UsageError:
            return None
        return current if current.holds_package else None

    def resolve(self, name: str | None) -> Revision:
        """With no name: the repository's working tree, or else the installed package."""
        if name is None:
            name = "worktree" if self.repository else "installed"
        if name.startswith("pypi:"):
            revision = self._releases.resolve(name.removeprefix("pypi:"))
        elif name == "installed":
            revision = self._installed_revision()
        elif name in ("worktree", "."):
            revision = self._repository_for(name).worktree()
        else:
            revision = self._repository_for(name).resolve(name)
        if revision.content is None:
            step = "Give one from 2020-08-05 or later." if self.package == RETURNN else "Check --package and --repo."
            raise UsageError(f"{name} has no {self.package}/ package. {step}")
        return revision

    def folder(self, revision: Revision) -> Path:
        """A folder to import the revision from."""
        return self._trees.folder(revision)

    def trees(self, revision: Revision) -> tuple[str, ...]:
        """All folders to import from: that of RETURNN first, and that of the revision last."""
        return tuple(str(sources.folder(item)) for sources, item in (*self._fixed, (self, revision)))

    def identity(self, revision: Revision) -> str:
        """Equal where the same code is imported."""
        return " ".join(f"{sources.package} {item.content}" for sources, item in (*self._fixed, (self, revision)))

    def edited_modules(self, one: Revision, other: Revision) -> dict[str, tuple[str, str]] | None:
        """The Python files that differ, each with its two blobs. None if more differs, or these are no commits."""
        if not (self.repository and one.kind == other.kind == "commit" and one.content and other.content):
            return None
        if (one.content, other.content) not in self._edits:
            self._edits[one.content, other.content] = self.repository.edited_modules(one.content, other.content)
        return self._edits[one.content, other.content]

    def blobs(self, names: Sequence[str]) -> list[bytes]:
        return self._repository_for("a file").blobs(names)

    def versions(self, first: Revision, last: Revision, path: str) -> dict[str, str]:
        return self._repository_for(path).versions(first.commit or "", last.commit or "", path)

    def stated_commit(self, revision: Revision) -> str | None:
        """The commit that a revision is or says that it was made from. A release states a short sha."""
        return revision.commit or releases.commit_of(self.folder(revision) / self.package)

    def commit_of(self, revision: Revision) -> str | None:
        """As `stated_commit`, and in full if the repository has it."""
        stated = self.stated_commit(revision)
        return revision.commit or (self.repository.find(stated) if stated and self.repository else None) or stated

    def span(self, good: Revision, bad: Revision, *, first_parent: bool = False) -> Span:
        if good.release and bad.release:
            if Version(good.release) > Version(bad.release):
                raise _swapped(good, bad)
            history = History(self._processes.scratch, None)
            nodes = history.line([good, *self._releases.between(good, bad), bad] if good != bad else [good])
            return Span(history, nodes[0], nodes[-1])
        repository = self._repository_for(f"the range from {good.label} to {bad.label}")
        history = History(self._processes.scratch, repository)
        start, end = (self._commit_in(repository, revision) for revision in (good, bad))
        bases = history.merge_bases(start, end)
        if not bases:
            step = UNSHALLOW if repository.is_shallow else "Give two revisions of one history."
            raise UsageError(f"{good.label} and {bad.label} have no common ancestor. {step}")
        if bases == [end] and start != end:
            raise _swapped(good, bad)
        if repository.is_shallow and not all(history.range([start], end).values()):
            raise UsageError(f"commits between {good.label} and {bad.label} are missing. {UNSHALLOW}")
        if first_parent:
            if bases != [start]:
                raise UsageError(f"--first-parent needs {good.label} to be an ancestor of {bad.label}. Leave it out.")
            nodes = history.line([history.revision(node) for node in history.path(start, end)])
            start, end = nodes[0], nodes[-1]
        # An end that is no commit may differ from its commit, so it follows that commit as a step of its own.
        if good.kind != "commit":
            (start,) = history.line([good], parent=start)
        if bad.kind != "commit":
            (end,) = history.line([bad], parent=end)
        return Span(history, start, end)

    def _commit_in(self, repository: Repository, revision: Revision) -> Node:
        commit = self.stated_commit(revision)
        node = repository.find(commit) if commit else None
        if node is None:
            raise UsageError(
                f"{repository.top} lacks the commit of {revision.label}. Run `git fetch`, or give two releases."
            )
        return node

    def _repository_for(self, name: str) -> Repository:
        if not self.repository:
            raise UsageError(
                f"cannot resolve {name}: {Path.cwd()} is no git repository of {self.title}. "
                "Give a clone with --repo DIR, or name releases as pypi:VERSION."
            )
        return self.repository

    def _installed_revision(self) -> Revision:
        if not self._installed:
            raise UsageError(
                f"no revision to build: {self.package} is not installed. "
                "Give --rev pypi:latest, or a clone with --repo DIR."
            )
        content = trees.digest(self._installed)
        return Revision(
            "installed",
            "installed",
            content,
            functools.partial(trees.copy, self._installed, content),
            subject=self.package,
        )


def _swapped(good: Revision, bad: Revision) -> SwappedError:
    return SwappedError(
        f"the ends are swapped: {bad.label} is older than {good.label}. "
        "Give the older revision first, also to find a fix."
    )
