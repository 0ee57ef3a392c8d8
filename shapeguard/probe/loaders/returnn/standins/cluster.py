"""The cluster's paths and its `cf` command, which copies a file to the node and prints the copy's path."""

from __future__ import annotations

import os
import pathlib
import subprocess
import sys
from typing import Any, Callable

from ....standins import is_users, used
from .. import source

_denied = _lenient = False


def relent() -> bool:
    """From now on, every path that the config asks about exists. Returns whether that can make a difference."""
    global _lenient
    _lenient = _denied
    return _lenient


def install() -> None:
    for name in ("exists", "isfile", "isdir"):
        setattr(os.path, name, _affirming(getattr(os.path, name)))
    for name in ("exists", "is_file", "is_dir"):
        setattr(pathlib.Path, name, _affirming(getattr(pathlib.Path, name)))
    usual = subprocess.Popen.__init__

    def start(self: Any, args: Any, *rest: Any, **options: Any) -> None:
        # Also where `cf` exists: a build needs no copy of the data.
        if isinstance(args, (list, tuple)) and len(args) == 2 and args[0] == "cf":
            used.add("cluster commands")
            args = ["printf", "%s\\n", args[1]]
        elif isinstance(args, str) and args.startswith("cf "):
            used.add("cluster commands")
            args = "echo" + args[2:]
        usual(self, args, *rest, **options)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign]


def _affirming(usual: Callable[..., bool]) -> Callable[..., bool]:
    def exists(path: Any, **options: Any) -> bool:
        global _denied
        if usual(path, **options):
            return True
        frame = sys._getframe(1)
        if not is_users(frame):
            return False
        # Where the config branches on the answer, a yes could alter the network.
        if not _lenient and frame.f_lineno not in source.guard_lines(frame.f_code.co_filename):
            _denied = True
            return False
        used.add("cluster paths")
        return True

    return exists
