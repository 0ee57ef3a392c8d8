"""Reads the user's repository. Nothing is ever written to it."""

import datetime
import io
import os
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import RETURNN
from shapeguard.revisions.git import Git, GitError

UNSHALLOW = "This is a shallow clone: run `git fetch --unshallow` in it (on GitHub Actions, set `fetch-depth: 0`)."


class Repository:
    def __init__(self, folder: Path, package: str = RETURNN) -> None:
        self._places = package, f"src/{package}"
        if not folder.is_dir():
            raise UsageError(f"--repo {folder} is not a folder. Give the path of a clone of {package}.")
        self.git = Git(folder)
        try:
            common = os.fsdecode(self.git.raw("rev-parse", "--git-common-dir").rstrip(b"\n"))
        except GitError as error:
            raise UsageError(
                f"{folder} is not a git repository ({error.detail}). Give --repo a clone of {package}, "
                "or name releases as pypi:VERSION."
            ) from None
        self.git_folder = (folder / common).resolve()
        self.top = (folder.resolve() / (self.git.maybe("rev-parse", "--show-cdup") or "")).resolve()
        self.git = Git(self.top)

    @property
    def holds_package(self) -> bool:
        return self.checked_out_package() is not None or self.package_tree("HEAD") is not None

    @property
    def is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository") == "true"

    def find(self, name: str) -> str | None:
        """Return the full sha of the commit that git resolves `name` to."""
        found = self.git.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        if found is None or found.startswith("^"):
            return None
        return self.git.maybe("rev-parse", "--verify", "--quiet", found + "^{commit}")

    def date_and_subject(self, sha: str) -> tuple[str, str]:
        _, date, subject = self.git("rev-list", "-1", "--format=%cs%n%s%x00", sha).split("\n", 2)
        return date, subject.rstrip("\0")

    def web_address(self) -> str | None:
        """Return the repository's page on GitHub, if its origin is there."""
        origin = self.git.maybe("config", "--get", "remote.origin.url") or ""
        match = re.search(r"github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", origin)
        return f"https://github.com/{match[1]}" if match else None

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

    def edited_modules(self, one: str, other: str) -> dict[str, tuple[str, str]] | None:
        """Return the two blobs of each Python file that differs between two trees, or None if anything else does."""
        fields = self.git("diff-tree", "-r", "-z", "--no-renames", "--no-abbrev", one, other).split("\0")
        edited = {}
        for change, path in zip(fields[::2], fields[1::2], strict=False):
            old_mode, new_mode, old, new, _ = change.lstrip(":").split()
            is_file = old_mode.startswith("100") and new_mode.startswith("100")
            if not (is_file and path.endswith(".py") and path.isascii()):
                return None
            edited[f"{self._places[0]}/{path}"] = old, new
        return edited

    def blobs(self, names: Sequence[str]) -> list[bytes]:
        """Return the content of each blob. One that does not exist is empty."""
        stream = io.BytesIO(self.git.raw("cat-file", "--batch", stdin="".join(f"{name}\n" for name in names).encode()))
        contents = []
        for _ in names:
            size = stream.readline().split()[-1]
            contents.append(stream.read(int(size) + 1)[:-1] if size.isdigit() else b"")
        return contents

    def versions(self, first: str, last: str, path: str) -> dict[str, str]:
        """Return the name of a file's blob at `first`, and at each commit up to `last` that edits the file."""
        for place in (path, f"src/{path}"):
            if commits := self.git("rev-list", "--reverse", f"{first}..{last}", "--", place).split():
                return {commit: f"{commit}:{place}" for commit in (first, *commits)}
        return {}

    def checked_out_package(self) -> Path | None:
        return next((self.top / place for place in self._places if any((self.top / place).glob("*.py"))), None)

    def package_tree(self, commit: str) -> str | None:
        listed = map(str.split, (self.git.maybe("ls-tree", commit, "--", *self._places) or "").splitlines())
        trees = {fields[3]: fields[2] for fields in listed if fields[1] == "tree"}
        return next((trees[place] for place in self._places if place in trees), None)

    def export(self, tree: str, target: Path) -> None:
        archive = self.git.raw("archive", "--format=tar", tree)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(target, filter="tar")
