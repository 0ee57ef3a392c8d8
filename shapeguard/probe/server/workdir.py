"""A working directory in which relative paths read the user's files, while new files go to scratch space."""

from __future__ import annotations

import contextlib
import os


def enter(folder: str, mirror: str) -> None:
    """Change to `folder` as seen below `mirror`, where it and its parent are folders of links."""
    os.makedirs(mirror + folder)
    for level in {folder, os.path.dirname(folder)}:
        with contextlib.suppress(PermissionError):
            for name in os.listdir(level):
                with contextlib.suppress(FileExistsError):
                    os.symlink(os.path.join(level, name), os.path.join(mirror + level, name))
    os.chdir(mirror + folder)
