"""The exit codes, and the one family of errors. Each message names the cause and the next step."""

import enum


class Exit(enum.IntEnum):
    OK = 0
    FOUND = 1
    USAGE = 2
    UNFINISHED = 3
    # The last two are what `git bisect run` expects. It would take 2 and 3 for "bad".
    SKIP = 125
    ABORT = 128


class ShapeguardError(Exception):
    """An error that the user can act on. The command line prints it without a traceback."""

    exit_code = Exit.UNFINISHED


class UsageError(ShapeguardError):
    """Bad usage or input."""

    exit_code = Exit.USAGE


class SwappedError(UsageError):
    @classmethod
    def of(cls, good: str, bad: str) -> "SwappedError":
        step = "Give the older revision first, also to find a fix."
        return cls(f"the ends are swapped: {bad} is older than {good}. {step}")


class UnfinishedError(ShapeguardError):
    """shapeguard or the machine failed. This says nothing about any config or revision."""


class UntestableError(UnfinishedError):
    """A revision that the command needs cannot be imported."""

    def __init__(self, message: str, revision_spec: str = "") -> None:
        super().__init__(message)
        self.revision_spec = revision_spec
