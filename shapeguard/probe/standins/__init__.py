"""Stand-ins for what a config or an old revision expects and this machine lacks. None alters a recorded facet."""

from __future__ import annotations

import os
from types import FrameType

from ..tracking import inputs

used: set[str] = set()
"""The stand-ins that this case has needed."""

tree = ""
"""The folder that the revision is imported from."""


def is_users(frame: FrameType) -> bool:
    """Whether the frame runs the config, one of its helper modules or one of its `eval` strings."""
    path = frame.f_code.co_filename
    return not (path.startswith((tree + os.sep, "<frozen")) or inputs.is_installed(path))
