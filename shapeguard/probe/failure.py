"""Turns an exception into a failure: the layer, the config's line, and a cause that is the same on every run."""

from __future__ import annotations

import errno
import os
import re
import traceback
from types import FrameType
from typing import Callable, Sequence

_EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.EIO)
_MESSAGE_LIMIT = 240


class Explained(Exception):
    """A failure whose message is ours, and complete."""


class PassedOver(Explained):
    """The case was tried on the chance that it exists, and does not."""


class Lacking(Explained):
    """The machine lacks something that the case needs."""


def is_environmental(error: BaseException) -> bool:
    """Whether the machine failed, and not the config or the revision."""
    return any(
        isinstance(link, (MemoryError, Lacking)) or (isinstance(link, OSError) and link.errno in _EXHAUSTED)
        for link in _chain(error)
    )


def summary(error: BaseException, folders: Sequence[str]) -> str:
    """One line, without memory addresses or the given folders."""
    error = _telling(error)
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    frames = traceback.extract_tb(error.__traceback__)
    if not message and frames:
        message = frames[-1].line or ""
    for folder in sorted(folders, key=len, reverse=True):
        if folder != os.sep:
            message = message.replace(folder + os.sep, "").replace(folder, ".")
    message = re.sub(r" at 0x[0-9a-f]+|\b(same_base_)?id=\d+", "", " ".join(message.split()))
    # The layer is named beside the message, and its repr would use up the room.
    message = re.sub(r"^<\w+Layer \S+ out_type=.*?}>: ", "", message)
    message = message.encode(errors="replace").decode()
    if isinstance(error, Explained):
        return message
    if len(message) > _MESSAGE_LIMIT:
        message = message[:_MESSAGE_LIMIT] + "..."
    return f"{type(error).__name__}: {message}"


def innermost(error: BaseException, layer_of: Callable[[FrameType], str | None]) -> str | None:
    """The innermost layer that was at work."""
    for link in reversed(_chain(error)):
        for frame, _ in reversed(list(traceback.walk_tb(link.__traceback__))):
            name = layer_of(frame)
            if name:
                return name
    return None


def line_of(error: BaseException, layer: str | None, path: str) -> int | None:
    """The line of the config that raised, or else the one that defines the layer."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read()
    # RETURNN strips the text before it compiles it.
    stripped = text[: len(text) - len(text.lstrip())].count("\n")
    for link in reversed(_chain(error)):
        if isinstance(link, SyntaxError) and link.filename == path and link.lineno:
            return link.lineno + stripped
        for frame, line in reversed(list(traceback.walk_tb(link.__traceback__))):
            if frame.f_code.co_filename == path:
                return line + stripped
    position = None
    for part in layer.split("/") if layer else ():
        match = re.compile(rf"""["']{re.escape(part)}["']\s*(:|]\s*=)""").search(text, position or 0)
        position = match.end() if match else position
    return None if position is None else text.count("\n", 0, position) + 1


def _chain(error: BaseException) -> list[BaseException]:
    """The error, and then each one that led to it."""
    chain = [error]
    while True:
        earlier = chain[-1].__cause__ or (None if chain[-1].__suppress_context__ else chain[-1].__context__)
        if earlier is None or earlier in chain:
            return chain
        chain.append(earlier)


def _telling(error: BaseException) -> BaseException:
    """RETURNN wraps errors in a bare `Exception` that holds pages of debug output."""
    return next((link for link in _chain(error) if type(link) is not Exception or "\n" not in str(link)), error)
