"""The user's repository. It is only ever read."""

import datetime
import functools
import io
import os
import re
import tarfile
from pathlib import Path

from shapeguard.errors import UsageError
from shapeguard.sources import trees
from shapeguard.sources.git import Git, GitError
from shapeguard.sources.revision import PACKAGE, Revision

UNSHALLOW = "This is a shallow clone: run `git fetch --unshallow` in it (on GitHub Actions, set `fetch-depth: 0`)."


class Repository:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UsageError(f"--repo {folder} is no folder. Give the path of a clone of RETURNN.")
        self.git = Git(folder)
        try:
            common = os.fsdecode(self.git.raw("rev-parse", "--git-common-dir").rstrip(b"\n"))
        except GitError as error:
            raise UsageError(
                f"{folder} is no git repository ({error.detail}). Give --repo a clone of RETURNN, "
                "or name releases as pypi:VERSION."
            ) from None
        self.git_folder = (folder / common).resolve()
        self.top = folder.resolve() / (self.git.maybe("rev-parse", "--show-cdup") or "")
        self.top = self.top.resolve()
        self.git = Git(self.top)
        self._commits: dict[str, Revision] = {}

    @property
    def holds_package(self) -> bool:
        return (self.top / PACKAGE / "__init__.py").is_file() or self._package_tree("HEAD") is not None

    @property
    def is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository") == "true"

    def find(self, name: str) -> str | None:
        """The full sha of the commit that git resolves `name` to."""
        found = self.git.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        if found is None or found.startswith("^"):
            return None
        return self.git.maybe("rev-parse", "--verify", "--quiet", found + "^{commit}")

    def resolve(self, name: str) -> Revision:
        sha = self.find(name)
        if sha is None and re.fullmatch(r"\d{4}-\d\d-\d\d", name):
            sha = self._last_commit_of(name)
        if sha is None:
            step = "Check the name, or run `git fetch`. A release is written pypi:VERSION."
            raise UsageError(f"unknown revision {name!r} in {self.top}. {UNSHALLOW if self.is_shallow else step}")
        return self.commit(sha)

    def commit(self, sha: str) -> Revision:
        if sha not in self._commits:
            _, date, subject = self.git("rev-list", "-1", "--format=%cs%n%s%x00", sha).split("\n", 2)
            tree = self._package_tree(sha)
            export = functools.partial(self._export, sha)
            self._commits[sha] = Revision("commit", sha, tree, export, sha, date, subject.rstrip("\0"))
        return self._commits[sha]

    def worktree(self) -> Revision:
        package = self.top / PACKAGE
        if not (package / "__init__.py").is_file():
            raise UsageError(f"{self.top} has no {PACKAGE}/ package checked out. Name a revision with --rev.")
        content = trees.digest(package)
        export = functools.partial(trees.copy, package, content)
        return Revision("worktree", "worktree", content, export, self.find("HEAD"), subject="uncommitted edits")

    def web_address(self) -> str | None:
        """Where GitHub shows the repository, if that is its origin."""
        origin = self.git.maybe("config", "--get", "remote.origin.url") or ""
        match = re.search(r"github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", origin)
        return f"https://github.com/{match[1]}" if match else None

    def _last_commit_of(self, day: str) -> str:
        try:
            datetime.date.fromisoformat(day)
        except ValueError:
            raise UsageError(f"{day} is no date. Write it as YEAR-MONTH-DAY.") from None
        sha = self.git.maybe("rev-list", "-1", "--first-parent", f"--before={day} 23:59:59 +0000", "HEAD")
        if not sha:
            step = UNSHALLOW if self.is_shallow else "Give a later date."
            raise UsageError(f"HEAD of {self.top} has no commit on or before {day}. {step}")
        return sha

    def _package_tree(self, commit: str) -> str | None:
        listed = (self.git.maybe("ls-tree", commit, "--", PACKAGE) or "").split()
        return listed[2] if listed[1:2] == ["tree"] else None

    def _export(self, sha: str, target: Path) -> None:
        archive = self.git.raw("archive", "--format=tar", f"{sha}:{PACKAGE}")
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(target, filter="tar")
