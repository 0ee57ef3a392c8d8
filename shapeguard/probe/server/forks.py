"""Runs jobs in forks of this process, within limits of time and memory."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
import traceback
from typing import Any, Callable, Dict

Message = Dict[str, Any]
Reply = Callable[[Message], None]

_HEADROOM = 1 << 30
"""No further job starts while less memory than this is free, or than the largest job so far has taken."""


def fork(work: Callable[[], None]) -> int:
    pid = os.fork()
    if pid:
        return pid
    code = 1
    try:
        work()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        os._exit(code)


def fate(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"exited with status {os.WEXITSTATUS(status)}"
    number = os.WTERMSIG(status)
    return "timed out" if number == signal.SIGALRM else f"was killed by signal {number} ({signal.strsignal(number)})"


def run_all(request: Message, work: Callable[[Message, str], Message], scratch: str, reply: Reply) -> None:
    """`work` gets a job and a folder of its own."""
    waiting = list(enumerate(request["jobs"]))[::-1]
    running: dict[int, tuple[int, str, float]] = {}
    own, largest = _resident(os.getpid()), 0
    next_look = 0.0
    while waiting or running:
        while (
            waiting and len(running) < request["parallel"] and (not running or free_memory() > max(_HEADROOM, largest))
        ):
            index, job = waiting.pop()
            folder = tempfile.mkdtemp(dir=scratch)
            pid = fork(functools.partial(_run, work, job, folder))
            running[pid] = index, folder, time.monotonic() + request["timeout"]
        time.sleep(0.002)
        now = time.monotonic()
        looks, next_look = (True, now + 0.1) if now > next_look else (False, next_look)
        for pid, (index, folder, deadline) in list(running.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            taken = _resident(pid) - own if looks and not ended else 0
            largest = max(largest, taken)
            if ended:
                result = _result(folder, status)
            elif now > deadline:
                result = _killed(pid, f"timed out after {request['timeout']:g} s; --timeout gives it longer")
            elif taken > request["memory"] * (1 << 30):
                result = _killed(pid, f"took more than {request['memory']:g} GiB of memory; --memory gives it more")
            else:
                continue
            del running[pid]
            shutil.rmtree(folder, ignore_errors=True)
            reply({"job": index, **result})


def _run(work: Callable[[Message, str], Message], job: Message, folder: str) -> None:
    text = json.dumps(work(job, folder))
    with open(os.path.join(folder, "result"), "w") as file:
        file.write(text)


def _killed(pid: int, why: str) -> Message:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return {"unfinished": why}


def _result(folder: str, status: int) -> Message:
    try:
        return dict(json.loads(_read(os.path.join(folder, "result"))))
    except ValueError:
        return {"unfinished": f"the interpreter {fate(status)} before it had built the case; -v shows its output"}


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def _resident(pid: int) -> int:
    return int([*_read(f"/proc/{pid}/statm").split(), "0", "0"][1]) * os.sysconf("SC_PAGE_SIZE")


def free_memory() -> float:
    """The least that the machine, and each control group that we are in, has left. A batch system limits by these."""
    free = [1024.0 * int(size) for size in re.findall(r"MemAvailable:\s*(\d+)", _read("/proc/meminfo"))]
    for group in re.findall(r"^0::(.*)", _read("/proc/self/cgroup"), re.MULTILINE):
        parts = group.rstrip("/").split("/")
        for folder in ("/sys/fs/cgroup" + "/".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            limit, used = _read(folder + "/memory.max").strip(), re.match(r"anon (\d+)", _read(folder + "/memory.stat"))
            if limit.isdigit() and used:
                free.append(int(limit) - int(used[1]))
    return min(free, default=float("inf"))
