"""Ends the processes that a config has started, also those that have left our process group. This needs Linux."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import signal
import sys
from typing import Iterator

_PR_SET_CHILD_SUBREAPER = 36


def continue_below() -> None:
    """Return in a child process. This one adopts its orphans, and kills them all once the child has ended."""
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        return
    child = os.fork()
    if not child:
        return
    # The host kills the group that the child stays in.
    os.setpgid(0, 0)
    os.close(0)
    pid = status = 0
    while pid != child:
        pid, status = os.wait()
    # The children of each one that dies come to us in turn.
    while orphans := list(_children()):
        for pid in orphans:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    os._exit(os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status))


def _children() -> Iterator[int]:
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError), open(path, "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(path.split("/")[2])
