"""Tells whose a file or a running frame is: Python's or the probe's, an installed library's, or the user's."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from types import FrameType
from typing import Sequence


def prefixes(*paths: str) -> tuple[str, ...]:
    """Return the paths with a slash at their ends, for `str.startswith`."""
    return tuple(os.path.join(path, "") for path in paths)


SITE = prefixes(*map(sysconfig.get_path, ("purelib", "platlib")), *site.getsitepackages(), site.getusersitepackages())
_OWN = prefixes(*map(sysconfig.get_path, ("stdlib", "platstdlib")), os.path.dirname(os.path.dirname(__file__)))
# These run programs only to describe the machine.
_ASK_THE_MACHINE = ("ctypes.util", "platform", "uuid")

library_folders: list[str] = []
"""The folders of the revision whose code is a library's, and not the user's. Each ends with a slash."""


def add_site(folders: Sequence[str]) -> None:
    """Import from these folders first, and let what is in them count as installed."""
    global SITE
    SITE += prefixes(*folders)
    path, finders = list(sys.path), list(sys.meta_path)
    # An editable install is a .pth file, which appends a folder or a finder.
    for folder in folders:
        site.addsitedir(folder)
    sys.path.sort(key=path.__contains__)
    sys.meta_path.sort(key=finders.__contains__)


def is_installed(path: str) -> bool:
    return os.path.join(path, "").startswith(SITE + _OWN)


def is_library(path: str) -> bool:
    return path.startswith(("<frozen", *library_folders)) or is_installed(path)


def is_own(path: str) -> bool:
    """Return whether a file is Python's or the probe's. The cache's key has the versions of both."""
    return os.path.join(path, "").startswith(("<frozen", *_OWN)) and not path.startswith(SITE)


def is_for_the_user() -> bool:
    """Return whether the user's code, and no library, has asked Python for what it is doing."""
    frame = sys._getframe(1)
    while frame.f_back and is_own(frame.f_code.co_filename):
        module = str(frame.f_globals.get("__name__"))
        if module in _ASK_THE_MACHINE or module.startswith(("importlib", "_frozen_importlib")):
            return False
        frame = frame.f_back
    return not is_library(frame.f_code.co_filename)


def environ_reader() -> FrameType:
    """Return the frame that reads `os.environ`, skipping `os.getenv` and `Mapping.get`."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        frame = frame.f_back
    return frame


def caller() -> FrameType:
    """Return the nearest frame that is neither Python's nor the probe's."""
    frame = sys._getframe(1)
    while frame.f_back and is_own(frame.f_code.co_filename):
        frame = frame.f_back
    return frame
