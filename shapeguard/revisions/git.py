"""Runs git on one repository, ignoring the environment variables that would point it to another."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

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
# With the user's values, git would run their hooks, write into their repository, or leave files out.
_SETTINGS = (
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "fetch.writeCommitGraph=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
)


class GitError(UnfinishedError):
    def __init__(self, command: str, status: int, detail: str) -> None:
        super().__init__(f"git {command} failed: {detail}")
        self.status = status
        self.detail = detail

    @classmethod
    def of(cls, command: str, status: int, stderr: bytes) -> "GitError":
        detail = " ".join(stderr.decode(errors="replace").split())
        detail = detail or (signal.strsignal(-status) if status < 0 else "") or "no reason given"
        return cls(command, status, detail.removeprefix("fatal: "))


@dataclass(frozen=True)
class Git:
    folder: Path
    options: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    def with_variables(self, **variables: Path | str) -> "Git":
        return replace(self, variables={**self.variables, **{name: str(value) for name, value in variables.items()}})

    def start(self, *args: str, stderr: IO[bytes] | int = subprocess.PIPE) -> subprocess.Popen[bytes]:
        """Start a command, with pipes for its input and its output."""
        if not shutil.which("git"):
            raise UsageError("git is not on the PATH. Install it.")
        variables = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        command = ["git", "-C", str(self.folder), *settings, *self.options, *args]
        variables |= {**self.variables, "LC_ALL": "C"}
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=variables)

    def raw(self, *args: str, stdin: bytes = b"") -> bytes:
        with self.start(*args) as process:
            try:
                output, errors = process.communicate(stdin)
            finally:
                process.kill()
        if process.returncode:
            raise GitError.of(args[0], process.returncode, errors)
        return output

    def __call__(self, *args: str, stdin: bytes = b"") -> str:
        return self.raw(*args, stdin=stdin).decode(errors="replace").rstrip("\n")

    def records(self, *args: str) -> list[str]:
        """Return the output of a command that was given `-z`, decoded as file names are."""
        return os.fsdecode(self.raw(*args)).split("\0")[:-1]

    def settings(self, *scope: str) -> dict[str, str]:
        """Return git's settings by their keys: all that apply, or those of a scope such as `--local`."""
        return dict(item.partition("\n")[::2] for item in self.records("config", *scope, "-z", "--list"))

    def path(self, *args: str) -> Path:
        """Return the path that `rev-parse` prints for these arguments."""
        return (self.folder / os.fsdecode(self.raw("rev-parse", *args).removesuffix(b"\n"))).resolve()

    def maybe(self, *args: str) -> str | None:
        """Return the output, or None if git fails."""
        try:
            return self(*args)
        except GitError:
            return None
