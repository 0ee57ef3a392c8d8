"""Passes Python's audit events to listeners, through one hook. A hook costs time at every call of `id`."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Callable, Iterable, Tuple

Listener = Callable[[str, Tuple[Any, ...]], None]

_listeners: dict[str, dict[Listener, None]] = {}


def listen(events: Iterable[str], listener: Listener) -> None:
    """Call the listener with each of these events and its arguments, once however often it is added."""
    if not _listeners:
        sys.addaudithook(_hook)
    for event in events:
        _listeners.setdefault(event, {})[listener] = None


def raising_frame() -> FrameType:
    """Return the frame that has raised the event. Only a listener itself may call this."""
    return sys._getframe(3)


def _hook(event: str, args: tuple[Any, ...]) -> None:
    if event in _listeners:
        for listener in tuple(_listeners[event]):
            listener(event, args)
