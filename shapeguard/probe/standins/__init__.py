"""Shared tools for stand-ins: stubs that loaders and frameworks install for what a config needs and we lack."""

from __future__ import annotations

import sys
from types import FrameType, ModuleType
from typing import Any, Callable

from ..tracking import owners

used: set[str] = set()
"""The stand-ins that this case has needed."""
newer_than_format_1: set[str] = set()
"""What they have stood in for, and what the release of that format failed on."""


def is_users_code(frame: FrameType) -> bool:
    """Return whether the frame runs the config, one of its helper modules or one of its `eval` strings."""
    return not owners.is_library(frame.f_code.co_filename)


def add_fallback(module: ModuleType, stand_in: str, find: Callable[[str, FrameType], Any]) -> None:
    """Answer for the names that `module` lacks with `find(name, caller's frame)`, unless that returns None."""
    usual = vars(module).get("__getattr__")

    def lookup(name: str) -> Any:
        try:
            if usual is None:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return usual(name)
        except AttributeError:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_name in ("lookup", "__getattr__", "__getattribute__"):
                frame = frame.f_back
            value = None if name.startswith("__") else find(name, frame)
            if value is None:
                raise
            used.add(stand_in)
            return value

    vars(module)["__getattr__"] = lookup
