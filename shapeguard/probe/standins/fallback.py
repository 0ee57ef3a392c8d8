"""Answers for names that a module lacks."""

from __future__ import annotations

import sys
from types import FrameType, ModuleType
from typing import Any, Callable

from . import used


def add(module: ModuleType, stand_in: str, find: Callable[[str, FrameType], Any]) -> None:
    """Ask `find(name, frame of the asker)` for what `module` lacks. It returns None if it has no answer."""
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
