"""Helps the loaders to report the trials of the laws."""

from __future__ import annotations

from typing import Any, Callable

from ...protocol.messages import Trial


class NotTried(Exception):
    """The law cannot be tried on this layer. The message says why."""


def attempt(law: Callable[..., Trial], *args: Any) -> Trial:
    try:
        return law(*args)
    except NotTried as reason:
        return Trial("not_tried", str(reason))


def violated(message: str, one: str, other: str, remedy: str | None = None) -> Trial:
    return Trial("violated", message, (one, other), remedy)
