"""Runs git on one repository, ignoring the environment variables that would point it to another."""

import os
import shutil
import tempfile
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
        # GitPython runs git when it is imported.
        import git

        self._git = git.Git(folder)
        self._options = ["--git-dir", str(folder)] if bare else []

    def raw(self, *args: str, stdin: bytes = b"") -> bytes:
        unset = [word for name in _REPOSITORY_VARIABLES if name in os.environ for word in ("-u", name)]
        with tempfile.TemporaryFile() as feed:
            feed.write(stdin)
            feed.seek(0)
            status, out, err = self._git.execute(
                # The private clone has no replacement refs, and must see the same history.
                [*(["env", *unset] if unset else []), "git", "--no-replace-objects", *self._options, *args],
                istream=feed,
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
            )
        if status:
            raise GitError(args[0], status, " ".join(err.split()).removeprefix("fatal: "))
        return out

    def __call__(self, *args: str, stdin: bytes = b"") -> str:
        return self.raw(*args, stdin=stdin).decode(errors="replace").rstrip("\n")

    def maybe(self, *args: str) -> str | None:
        """Return the output, or None if git fails."""
        try:
            return self(*args)
        except GitError:
            return None
