"""Decides whose fault an exception is, and describes it in words that are the same on every run.

Only an exception that leaves a `config_code` block is the config's, and is a result. Any other is shapeguard's or the
machine's, and leaves the case unfinished.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import sysconfig
import traceback
from types import FrameType
from typing import Callable, Iterator

from .tracking import footprint

_EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.EIO)
_MESSAGE_LIMIT = 20_000

hidden_folders = [sysconfig.get_path("purelib")]
"""The folders that differ between machines, and so are cut from messages."""


class ProbeError(Exception):
    """An error that we raise. Its message is complete, and is shown without the class's name."""


class NoSuchCase(ProbeError):
    """An optional case does not exist: the file defines no network, or it lacks the mode."""


class MachineError(ProbeError):
    """The machine lacks something that the case needs."""


class Misfit(ProbeError):
    """The user's checkpoint or inputs do not fit the model. The case is then built without values."""


class WrongLoader(Exception):
    """The config belongs to another loader, whose name is the message."""


class ConfigFailure(Exception):
    """The config's or the revision's code raised `error`, in `layer` if that is known."""

    def __init__(self, error: BaseException, layer: str | None) -> None:
        self.error, self.layer = error, layer


@contextlib.contextmanager
def config_code(layer_of: Callable[[FrameType], str | None] = lambda frame: None) -> Iterator[None]:
    """Turn exceptions into `ConfigFailure`. `layer_of` names the layer that a frame belongs to."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, (WrongLoader, Misfit)) or is_environmental(error):
            raise
        layers = (layer_of(frame) for link in reversed(_chain(error)) for frame, _ in _frames(link))
        raise ConfigFailure(error, next(filter(None, layers), None)) from None


def is_environmental(error: BaseException) -> bool:
    """Return whether the machine failed, and not the config or the revision."""
    return any(
        isinstance(link, (MemoryError, MachineError)) or (isinstance(link, OSError) and link.errno in _EXHAUSTED)
        for link in _chain(error)
    )


def unwrapped(error: BaseException) -> BaseException:
    """Return the error inside the bare `Exception` with pages of debug output that RETURNN wraps errors in."""
    return next((link for link in _chain(error) if type(link) is not Exception or "\n" not in str(link)), error)


def missing_module(error: BaseException) -> str | None:
    """Return the name of the module for whose lack the error was raised, if that is its reason."""
    while not isinstance(error, ModuleNotFoundError) and (error.__cause__ or unwrapped(error) is not error):
        error = error.__cause__ or unwrapped(error)
    return error.name if isinstance(error, ModuleNotFoundError) else None


def is_for_lack_of(error: BaseException, package: str) -> bool:
    """Return whether an import has failed on the way to the error, and names the package."""
    return any(isinstance(link, ImportError) and package in str(link).lower() for link in _chain(error))


def summary(error: BaseException) -> str:
    """Describe an error in one line, without memory addresses or the `hidden_folders`."""
    footprint.note_error(error)
    error = unwrapped(error)
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    frames = traceback.extract_tb(error.__traceback__)
    if not message and frames:
        message = frames[-1].line or ""
    message = re.sub(r" at 0x[0-9a-f]+|\b(same_base_)?id=\d+", "", " ".join(without_folders(message).split()))
    # The layer is named beside the message.
    message = re.sub(r"^<\w+Layer \S+ out_type=.*?}>: ", "", message)
    message = message.encode(errors="replace").decode()
    if len(message) > _MESSAGE_LIMIT:
        half = _MESSAGE_LIMIT // 2
        message = f"{message[:half]} [{len(message) - _MESSAGE_LIMIT} characters are left out] {message[-half:]}"
    return message if isinstance(error, ProbeError) else f"{type(error).__name__}: {message}"


def without_folders(text: str) -> str:
    """Cut the `hidden_folders` from the paths in a text."""
    for folder in sorted(hidden_folders, key=len, reverse=True):
        if folder != os.sep:
            text = text.replace(folder + os.sep, "").replace(folder, ".")
    return text


def line_in(error: BaseException, path: str) -> int | None:
    """Return the innermost line of the file `path` that the error passed through."""
    for link in reversed(_chain(error)):
        if isinstance(link, SyntaxError) and link.filename == path and link.lineno:
            return link.lineno
        for frame, line in _frames(link):
            if frame.f_code.co_filename == path:
                return line
    return None


def modules_being_imported(error: BaseException) -> list[str]:
    """Return the files whose top-level code the error, or one that led to it, has passed through."""
    codes = (frame.f_code for link in _chain(error) for frame, _ in _frames(link))
    return [code.co_filename for code in codes if code.co_name == "<module>"]


def _frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Return the frames of the traceback with their lines, innermost first."""
    return list(traceback.walk_tb(error.__traceback__))[::-1]


def _chain(error: BaseException) -> list[BaseException]:
    """Return the error, and then each one that led to it."""
    chain = [error]
    while True:
        earlier = chain[-1].__cause__ or (None if chain[-1].__suppress_context__ else chain[-1].__context__)
        if earlier is None or earlier in chain:
            return chain
        chain.append(earlier)
