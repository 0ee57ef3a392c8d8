"""The exit codes, and the one family of errors. Each message names the cause and the next step."""

import enum


class ShapeguardError(Exception):
    """An error that the user can act on. The command line prints it without a traceback."""


class UsageError(ShapeguardError):
    """Bad usage or input."""


class SwappedError(UsageError):
    """The old end of a range is the newer one."""


class UnfinishedError(ShapeguardError):
    """shapeguard or its environment failed. This says nothing about any config or revision."""


class UntestableError(UnfinishedError):
    """A revision that the job cannot do without cannot be imported."""

    def __init__(self, package: str, label: str, reason: str) -> None:
        super().__init__(
            f"{package} cannot be imported at {label}: {reason}. "
            "Choose another revision, or an environment that suits it with --python; -v gives the traceback."
        )
        self.label = label


class Exit(enum.IntEnum):
    OK = 0
    FOUND = 1
    USAGE = 2
    UNFINISHED = 3
    SKIP = 125
    ABORT = 128
