"""Runs git on one repository, ignoring the environment variables that would point it to another."""

import os
import shutil
import subprocess
from pathlib import Path

from shapeguard.core.errors import UnfinishedError, UsageError

# Hooks and `git bisect run` set these. They would aim a command that is meant for our clone at the user's repository.
_REPOSITORY_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
)


class GitError(UnfinishedError):
    def __init__(self, command: str, status: int, detail: str) -> None:
        super().__init__(f"git {command} failed: {detail}")
        self.status = status
        self.detail = detail


class Git:
    def __init__(self, folder: Path, *, bare: bool = False) -> None:
        if not shutil.which("git"):
            raise UsageError("git is not on the PATH. Install it.")
        # The private clone has no replacement refs, and must see the same history.
        self._command = ["git", "--no-replace-objects", "-C", str(folder), *(["--git-dir=."] if bare else [])]

    def raw(self, *args: str, stdin: bytes = b"") -> bytes:
        variables = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
        done = subprocess.run(
            [*self._command, *args], input=stdin, capture_output=True, env=variables | {"LC_ALL": "C"}
        )
        if done.returncode:
            detail = " ".join(done.stderr.decode(errors="replace").split())
            raise GitError(args[0], done.returncode, detail.removeprefix("fatal: "))
        return done.stdout

    def __call__(self, *args: str, stdin: bytes = b"") -> str:
        return self.raw(*args, stdin=stdin).decode(errors="replace").rstrip("\n")

    def maybe(self, *args: str) -> str | None:
        """Return the output, or None if git fails."""
        try:
            return self(*args)
        except GitError:
            return None
