"""The forking server: imports TensorFlow once, forks for each revision, and again for each case.

A request is one line: `{"tree", "jobs", "parallel", "timeout", "scratch", "quiet"}`.
Replies are lines too, the last of which is `{"done": true}`:

    {"job": INDEX, "build": {...}}      the case built, or failed to
    {"job": INDEX, "unfinished": WHY}   a time-out, a crash, or a fault of ours
    {"untestable": WHY}                 the revision cannot be imported
    {"unfinished": WHY}                 every job that has no reply yet is unfinished
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import importlib.util
import json
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from typing import Any, Callable, Dict

from . import bytecode, case, eras, failure, standins
from .standins import library_names, tf1_names

Message = Dict[str, Any]
Reply = Callable[[Message], None]


def main(cache: str) -> None:
    """`cache` is the cache's folder."""
    # Configs get neither end of the protocol as a standard stream.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def reply(message: Message) -> None:
        replies.write(json.dumps(message) + "\n")
        replies.flush()

    _raise_limits()
    bytecode.install(os.path.join(cache, "bytecode"))
    _import_tensorflow()
    for line in requests:
        _, status = os.waitpid(
            _fork(functools.partial(_serve_revision, {**json.loads(line), "cache": cache}, reply)), 0
        )
        if status:
            reply({"unfinished": f"the process that imports RETURNN {_fate(status)}"})
        reply({"done": True})


def _raise_limits() -> None:
    """RETURNN builds a network by recursion, several frames a layer."""
    _, hard = resource.getrlimit(resource.RLIMIT_STACK)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 27 if hard == resource.RLIM_INFINITY else hard, hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(20_000)


def _import_tensorflow() -> None:
    if importlib.util.find_spec("tf_keras"):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf

    # TensorFlow loads Keras on first use, which would otherwise be once a revision.
    with contextlib.suppress(ImportError, AttributeError):
        tf.compat.v1.nn.rnn_cell.RNNCell  # noqa: B018
    tf.debugging.disable_traceback_filtering()
    # The table of kernels is filled on first use too. No op may be made here: that starts a thread.
    from tensorflow.python.framework import kernels

    kernels.get_registered_kernels_for_op("Mul")
    library_names.install()
    tf1_names.install()
    gc.freeze()


def _fork(work: Callable[[], None]) -> int:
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


def _fate(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"exited with status {os.WEXITSTATUS(status)}"
    number = os.WTERMSIG(status)
    return "timed out" if number == signal.SIGALRM else f"was killed by signal {number} ({signal.strsignal(number)})"


def _serve_revision(request: Message, reply: Reply) -> None:
    tree = request["tree"]
    if request["quiet"]:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.path.insert(0, tree)
    standins.tree = tree
    signal.setitimer(signal.ITIMER_REAL, max(request["timeout"], 60))
    try:
        eras.import_returnn()
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        reply({"unfinished" if failure.is_environmental(error) else "untestable": failure.summary(error, [tree])})
        return
    signal.setitimer(signal.ITIMER_REAL, 0)
    imported = sys.modules["returnn"].__file__ or ""
    if not imported.startswith(tree + os.sep):
        reply({"unfinished": f"this interpreter forces its own RETURNN on us: {imported}"})
        return
    gc.freeze()
    _run_jobs(request, reply)


def _run_jobs(request: Message, reply: Reply) -> None:
    waiting = list(enumerate(request["jobs"]))[::-1]
    running: dict[int, tuple[int, str, float]] = {}
    while waiting or running:
        while waiting and len(running) < request["parallel"]:
            index, job = waiting.pop()
            folder = tempfile.mkdtemp(dir=request["scratch"])
            pid = _fork(functools.partial(_run_job, job, request, folder))
            running[pid] = index, folder, time.monotonic() + request["timeout"]
        time.sleep(0.002)
        for pid, (index, folder, deadline) in list(running.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                result = _result(folder, status)
            elif time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                result = {"unfinished": f"timed out after {request['timeout']:g} s; --timeout gives it longer"}
            else:
                continue
            del running[pid]
            shutil.rmtree(folder, ignore_errors=True)
            reply({"job": index, **result})


def _run_job(job: Message, request: Message, folder: str) -> None:
    try:
        result: Message = {"build": case.build(job, request["tree"], request["cache"], folder)}
    except Exception as error:
        traceback.print_exc()
        more = "" if isinstance(error, failure.Explained) else "; -v gives the traceback"
        result = {"unfinished": failure.summary(error, []) + more}
    with open(os.path.join(folder, "result"), "w") as file:
        json.dump(result, file)


def _result(folder: str, status: int) -> Message:
    try:
        with open(os.path.join(folder, "result")) as file:
            return dict(json.load(file))
    except (OSError, ValueError):
        return {"unfinished": f"the interpreter {_fate(status)} before it had built the case; -v shows its output"}
