"""Runs jobs in forks of this process, within limits of time and memory."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
import shutil
import signal
import sys
import tempfile
import time
import traceback
from typing import Callable

from ..protocol.messages import BuildRequest, Job, Reply, Unfinished, encode_reply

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


def describe_exit(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"exited with status {os.WEXITSTATUS(status)}"
    number = os.WTERMSIG(status)
    return "timed out" if number == signal.SIGALRM else f"was killed by signal {number} ({signal.strsignal(number)})"


def run_all(
    request: BuildRequest, build: Callable[[Job, str], Reply], scratch: str, send: Callable[[bytes], None]
) -> None:
    """Send one reply for each job. `build` gets the job and a scratch folder of its own."""
    limits, waiting = request.limits, list(enumerate(request.jobs))[::-1]
    running: dict[int, tuple[int, str, float]] = {}
    own_memory, largest = _resident(os.getpid()), 0
    next_memory_check = 0.0
    while waiting or running:
        while waiting and len(running) < limits.jobs and (not running or free_memory() > max(_HEADROOM, largest)):
            index, job = waiting.pop()
            folder = tempfile.mkdtemp(dir=scratch)
            pid = fork(functools.partial(_write_reply, build, index, job, folder))
            running[pid] = index, folder, time.monotonic() + limits.timeout
        # Most jobs end within a second. Waking as often during a long one would take time from it.
        age = time.monotonic() - (max(deadline for _, _, deadline in running.values()) - limits.timeout)
        time.sleep(min(max(age / 100, 0.002), 0.05))
        now = time.monotonic()
        checks_memory = now > next_memory_check
        if checks_memory:
            next_memory_check = now + 0.1
        for pid, (index, folder, deadline) in list(running.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            memory = _resident(pid) - own_memory if checks_memory and not ended else 0
            largest = max(largest, memory)
            is_killed = bool(ended) and os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGKILL
            if is_killed:
                reason = f"the interpreter {describe_exit(status)}, as happens when the machine runs out of memory"
            elif ended:
                reason = f"the interpreter {describe_exit(status)} before it had built the case; -v shows its output"
            elif now > deadline:
                reason = f"timed out after {limits.timeout:g} s; --timeout gives it longer"
            elif memory > limits.memory * (1 << 30):
                reason = f"took more than {limits.memory:g} GiB of memory; --memory gives it more"
            else:
                continue
            if not ended:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            del running[pid]
            line = _read(os.path.join(folder, "reply")).encode() if ended else b""
            shutil.rmtree(folder, ignore_errors=True)
            unfinished = Unfinished(reason, is_killed=is_killed)
            send(line if line.endswith(b"\n") else encode_reply(Reply(index, unfinished=unfinished)))


def _write_reply(build: Callable[[Job, str], Reply], index: int, job: Job, folder: str) -> None:
    line = encode_reply(dataclasses.replace(build(job, folder), job=index))
    with open(os.path.join(folder, "reply"), "wb") as file:
        file.write(line)


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def _resident(pid: int) -> int:
    return int([*_read(f"/proc/{pid}/statm").split(), "0", "0"][1]) * os.sysconf("SC_PAGE_SIZE")


def free_memory() -> float:
    """Return the bytes that are left on the machine, or in a control group of ours, as batch systems set them."""
    free = [1024.0 * int(size) for size in re.findall(r"MemAvailable:\s*(\d+)", _read("/proc/meminfo"))]
    for group in re.findall(r"^0::(.*)", _read("/proc/self/cgroup"), re.MULTILINE):
        parts = group.rstrip("/").split("/")
        for folder in ("/sys/fs/cgroup" + "/".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            limit, used = _read(folder + "/memory.max").strip(), re.match(r"anon (\d+)", _read(folder + "/memory.stat"))
            if limit.isdigit() and used:
                free.append(int(limit) - int(used[1]))
    return min(free, default=float("inf"))
