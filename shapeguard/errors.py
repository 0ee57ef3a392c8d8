"""The exit codes, and the one family of errors. Each message names the cause and the next step."""

import enum


class ShapeguardError(Exception):
    """An error that the user can act on. The command line prints it without a traceback."""


class UsageError(ShapeguardError):
    """Bad usage or input."""


class UnfinishedError(ShapeguardError):
    """shapeguard or its environment failed. This says nothing about any config or revision."""


class UntestableError(UnfinishedError):
    """A revision that the job cannot do without cannot be imported."""


class Exit(enum.IntEnum):
    OK = 0
    FOUND = 1
    USAGE = 2
    UNFINISHED = 3
    SKIP = 125
    ABORT = 128
