"""The forking server: imports one backend's library, forks for each revision, and again for each case.

Its stdin is a socket, over which the host sends a further socket for each revision. On that, the host writes lines of
JSON: first `{"trees", "package", "scratch", "quiet", "timeout"}`, and then any number of `{"jobs", "parallel",
"timeout", "memory"}`. The replies to each of those end with `{"done": true}`:

    {"job": INDEX, "build": {...}}      the case built, or failed to
    {"job": INDEX, "backend": NAME}     the case belongs to another server
    {"job": INDEX, "unfinished": WHY}   a time-out, a crash, or a fault of ours
    {"untestable": WHY}                 the revision cannot be imported
    {"unfinished": WHY}                 every job that has no reply yet is unfinished
"""

from __future__ import annotations

import array
import contextlib
import functools
import gc
import importlib
import json
import os
import resource
import signal
import socket
import sys
import traceback
from typing import Any, TextIO

from .. import failure, standins
from .. import loaders as backends
from ..loaders.returnn import eras
from ..tracking import footprint
from . import bytecode, case, forks
from .forks import Message, Reply


def main(cache: str, name: str, *trees: str) -> None:
    """`cache` is the cache's folder. The `trees` will be asked for, and are compiled while the library loads."""
    # Configs get no end of the protocol as a standard stream.
    host = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _raise_limits()
    compiled = os.path.join(cache, "bytecode")
    bytecode.install(compiled)
    gc.disable()
    backend = backends.module(name)
    forks.fork(functools.partial(bytecode.prepare, trees, backend.MODULES, compiled))
    backend.import_library()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        _, passed, _, _ = host.recvmsg(1, socket.CMSG_SPACE(4))
        if not passed:
            os._exit(0)
        channel = array.array("i", passed[0][2][:4])[0]
        forks.fork(functools.partial(_supervise, host, channel, backend, cache))
        os.close(channel)


def _raise_limits() -> None:
    """RETURNN builds a network by recursion, several frames a layer."""
    _, hard = resource.getrlimit(resource.RLIMIT_STACK)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 29 if hard == resource.RLIM_INFINITY else hard, hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(100_000)


def _supervise(host: socket.socket, channel: int, backend: Any, cache: str) -> None:
    host.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.set_inheritable(channel, False)
    requests, replies = os.fdopen(channel), os.fdopen(os.dup(channel), "w")

    def reply(message: Message) -> None:
        replies.write(json.dumps(message) + "\n")
        replies.flush()

    _, status = os.waitpid(forks.fork(functools.partial(_serve_revision, requests, reply, backend, cache)), 0)
    if status:
        with contextlib.suppress(OSError):
            reply({"unfinished": f"the process that imports the revision {forks.fate(status)}"})


def _serve_revision(requests: TextIO, reply: Reply, backend: Any, cache: str) -> None:
    opening = json.loads(requests.readline())
    if opening["quiet"]:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    trouble = _import(opening, backend)
    gc.freeze()
    # A build makes many objects and little garbage.
    gc.set_threshold(100_000)
    gc.enable()

    def build(job: Message, folder: str) -> Message:
        try:
            return {"build": case.build(job, backend, opening["trees"], cache, folder)}
        except backends.Elsewhere as other:
            return {"backend": str(other)}
        except Exception as error:
            traceback.print_exc()
            more = "" if isinstance(error, failure.Explained) else "; -v gives the traceback"
            return {"unfinished": failure.summary(error, []) + more}

    for line in requests:
        if trouble:
            reply(trouble)
        else:
            forks.run_all(json.loads(line), build, opening["scratch"], reply)
        reply({"done": True})


def _import(opening: Message, backend: Any) -> Message | None:
    """The first tree holds RETURNN, and the last the package whose revision this is. Returns what went wrong."""
    trees, package = opening["trees"], opening["package"]
    sys.path[:0] = trees
    standins.tree = trees[0]
    signal.setitimer(signal.ITIMER_REAL, max(opening["timeout"], 60))
    footprint.start()
    try:
        eras.import_returnn()
        backend.import_returnn()
        importlib.import_module(package)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return {"unfinished" if failure.is_environmental(error) else "untestable": failure.summary(error, trees)}
    finally:
        footprint.stop()
        signal.setitimer(signal.ITIMER_REAL, 0)
    for name, tree in (("returnn", trees[0]), (package, trees[-1])):
        imported = next(iter(sys.modules[name].__path__))
        if not imported.startswith(tree + os.sep):
            return {"unfinished": f"this interpreter forces its own {name} on us: {imported}"}
    return None
