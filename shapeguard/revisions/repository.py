"""Reads the user's repository. Nothing is ever written to it."""

import datetime
import functools
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import RETURNN, AbsentSubmodule
from shapeguard.revisions import hosts, naming, partial
from shapeguard.revisions.checkout import CommitFiles
from shapeguard.revisions.disk import DiskFiles
from shapeguard.revisions.git import Git, GitError
from shapeguard.revisions.layout import Files, Layout, NoPackageError, exists, find_package, layout_of, places_of
from shapeguard.revisions.objects import SUBMODULE, Objects
from shapeguard.revisions.partial import Parts

UNSHALLOW = "This is a shallow clone: run `git fetch --unshallow` in it (on GitHub Actions, set `fetch-depth: 0`)."


class Repository:
    def __init__(self, folder: Path, package: str | None = RETURNN, *, is_named: bool = True) -> None:
        """Open the repository that holds `folder`. `is_named` means that the user has asked for this one.

        Without a `package`, it is the one that the clone holds.
        """
        wanted = package or RETURNN
        if not folder.is_dir():
            raise UsageError(f"--repo {folder} is not a folder. Give the path of a clone of {wanted}.")
        # safe.bareRepository=explicit guards against a bare repository that one enters unawares.
        options = ("-c", "safe.bareRepository=all") if is_named else ()
        try:
            self.top = Git(folder, options).path("--show-cdup")
        except GitError as error:
            if not error.detail.startswith("not a git repository (or any"):
                raise UsageError(f"git refuses {folder}: {error.detail}") from None
            step = f"Give --repo a clone of {wanted}, or name releases as pypi:VERSION."
            raise UsageError(f"{folder} is not a git repository. {step}") from None
        self.objects = Objects(Git(self.top, options))
        self.git, self.working_files = self.objects.git, DiskFiles(self.top, self.objects.git)
        self._name = (Path(os.path.abspath(folder)) if folder.resolve() == self.top else self.top).name
        self._is_named, self.package = is_named, package or self._only_package(folder)
        self._parts = Parts(self.package)
        self._described: dict[str, tuple[str, str]] = {}

    def _checkouts(self) -> Iterator[Files]:
        yield self.working_files
        yield from map(self.files_at, filter(None, [self.find("HEAD")]))

    def _only_package(self, folder: Path) -> str:
        found = (naming.packages_in(files, self._name.removesuffix(".git")) for files in self._checkouts())
        name, *others = next(filter(None, found), [RETURNN])
        if name == self._name.removesuffix(".git") and any(map(naming.is_other_package, self._checkouts())):
            name = self._name_of_origin() or name
        if others or not name.isidentifier():
            held = f"holds the packages {', '.join([name, *others])}" if others else "is itself a package"
            raise UsageError(f"--repo {folder} {held}. Say with --package NAME how the configs import it.")
        return name

    def _name_of_origin(self) -> str | None:
        """Return the name of the repository that this was cloned from, if its own code imports that name."""
        origin = posixpath.normpath(self.objects.settings.get("remote.origin.url") or "")
        name = re.split("[/:]", origin.removesuffix(".git").rstrip("/"))[-1]
        if name == self._name or not name.isidentifier():
            return None
        found = self.git.maybe("grep", "-q", "-E", f"^ *(from|import) {name}[. ]", "--", "*.py")
        return None if found is None else name

    @property
    def holds_package(self) -> bool:
        def has_it(files: Files) -> bool:
            if self.package == RETURNN and naming.is_other_package(files):
                return False
            try:
                return self._place(files) is not None
            except NoPackageError as error:
                return bool(str(error)) or (self.top / self.package / "__init__.py").is_file()

        return any(map(has_it, self._checkouts()))

    @property
    def is_package(self) -> bool:
        """Whether the top of the working tree is the package."""
        try:
            return not self._place(self.working_files)
        except NoPackageError:
            return False

    def _place(self, files: Files) -> str:
        try:
            return find_package(files, self.package)
        except NoPackageError as error:
            may_be_top = self.package != RETURNN and (self._is_named or self._name == self.package)
            if str(error) or not (may_be_top and naming.is_other_package(files)):
                raise
            return ""

    def layout(self, files: Files, asked_for: Iterable[str]) -> Layout:
        """Return what a copy of the package takes from a checkout, given the paths that builds have asked for."""
        place = self._place(files)
        return layout_of(files, place, asked_for) if place else self._parts.layout(files, asked_for)

    @property
    def is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository") == "true"

    def find(self, name: str) -> str | None:
        """Return the full sha of the commit that git resolves `name` to."""
        found = self.git.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        if found is None or found.startswith("^"):
            return None
        return self.git.maybe("rev-parse", "--verify", "--quiet", found + "^{commit}")

    def refuse_ambiguous(self, name: str) -> None:
        """Raise if a name is that of several refs. git would take the tag, with a warning."""
        stem = _ref_name(name)
        places = [f"refs/{kind}/{stem}" for kind in ("tags", "heads", "remotes")]
        refs = self._refs(*places) if stem not in ("", "HEAD") and not re.fullmatch(r"[0-9a-f]{40,}", stem) else []
        if len(found := [ref.removeprefix("refs/") + name.removeprefix(stem) for ref in places if ref in refs]) > 1:
            raise UsageError(f"{stem!r} is ambiguous in {self.top}. Write {' or '.join(found)}.")

    def why_unknown(self, name: str) -> str | None:
        """Return a sentence on why `find` has no commit for a name, if there is more to say than that it is absent."""
        stem = _ref_name(name)
        remote = (ref.removeprefix("refs/remotes/") for ref in self._refs("refs/remotes"))
        branches = [ref + name.removeprefix(stem) for ref in remote if ref.partition("/")[2] == stem]
        if branches and self.find(stem) is None:
            return f"There is no local branch {stem}, only a remote one. Write {' or '.join(branches)}."
        try:
            self.git("rev-parse", "--verify", "--end-of-options", name + "^{commit}")
        except GitError as error:
            detail = error.detail.removesuffix("Needed a single revision").removesuffix("fatal: ").strip()
            return f"git says: {detail}" if detail else None
        return None

    def _refs(self, *patterns: str) -> list[str]:
        return os.fsdecode(self.git.raw("for-each-ref", "--format=%(refname)", *patterns)).split("\n")

    def files_at(self, commit: str) -> CommitFiles:
        return CommitFiles(self.objects, commit, self.top)

    def existing(self, commit: str | None, paths: Iterable[str]) -> set[str]:
        """Return the paths that a commit or else the working tree has, and the absent submodules on their way."""
        files = self.files_at(commit) if commit else self.working_files
        has = exists if self._place(files) else partial.exists
        found = {path for path in paths if has(files, path)}
        return found | {item.path for item in files.absent_submodules()} if isinstance(files, CommitFiles) else found

    def differing(self, commit: str, paths: Iterable[str]) -> list[str]:
        """Return those of the working tree's files that git does not ignore, and that a commit has otherwise or not."""
        files, known = self.files_at(commit), sorted(set(self.working_files.parts("")).intersection(paths))
        blobs = self.git("hash-object", "--", *known).split() if known else []
        return [path for path, blob in zip(known, blobs, strict=True) if blob != files.blob(path)]

    def tracked_elsewhere(self, place: str) -> str | None:
        """Return the folder in which git has the package, if the one at `place` is not tracked."""
        if (self.top / place).is_symlink() or self.working_files.is_tracked(place):
            return None
        found = map(posixpath.dirname, self.git.records("ls-files", "-z", "--", f"*/{self.package}/__init__.py"))
        # A part of another package may have the same name, as `i6_core.returnn` does.
        return next((folder for folder in found if not (self.top / folder / "../__init__.py").exists()), None)

    def empty_submodules(self) -> tuple[AbsentSubmodule, ...]:
        """Return the submodules that the working tree does not have checked out."""
        entries = (line.split("\t", 1) for line in self.git.records("ls-files", "-z", "--stage"))
        commits = {path: fields.split()[1] for fields, path in entries if fields.startswith(SUBMODULE)}
        return tuple(AbsentSubmodule(*item) for item in commits.items() if not any((self.top / item[0]).glob("*")))

    def date_and_subject(self, sha: str) -> tuple[str, str]:
        if sha not in self._described:
            self.describe([sha])
        return self._described[sha]

    def describe(self, commits: Iterable[str]) -> None:
        """Read the dates and subjects of these commits in one go."""
        listed = "".join(f"{sha}\n" for sha in commits).encode()
        records = self.git("rev-list", "--no-walk", "--stdin", "--format=%cs%n%s%x00", stdin=listed) if listed else ""
        for header, date, subject in (item.lstrip("\n").split("\n", 2) for item in records.split("\0")[:-1]):
            self._described[header.split()[1]] = date, subject

    @functools.cached_property
    def home_page(self) -> str | None:
        return hosts.home_page(self.objects.settings, self.top)

    def last_commit_of(self, day: str) -> str:
        try:
            datetime.date.fromisoformat(day)
        except ValueError:
            raise UsageError(f"{day} is not a date. Write it as YEAR-MONTH-DAY.") from None
        sha = self.git.maybe("rev-list", "-1", "--first-parent", f"--before={day} 23:59:59 +0000", "HEAD")
        if not sha:
            step = UNSHALLOW if self.is_shallow else "Give a later date."
            raise UsageError(f"HEAD of {self.top} has no commit on or before {day}. {step}")
        return sha

    def versions(self, first: str, last: str, path: str) -> dict[str, str]:
        """Return the name of a file's blob at `first`, and at each commit up to `last` that edits the file."""
        for place in [path.partition("/")[2]] if self.is_package else reversed(places_of(path)):
            if commits := self.git("rev-list", "--reverse", f"{first}..{last}", "--", place).split():
                return {commit: f"{commit}:{place}" for commit in (first, *commits)}
        return {}


def _ref_name(name: str) -> str:
    """Return `main` for `main~2` and the like."""
    return re.split(r"[~^:]|@{", name)[0]
