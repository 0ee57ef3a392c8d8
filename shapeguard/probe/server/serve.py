"""The fork server. It imports a framework once, forks to import each revision, and forks again to build each case.

`protocol.messages` describes what it exchanges with the host.
"""

from __future__ import annotations

import array
import contextlib
import functools
import gc
import importlib
import os
import resource
import signal
import socket
import sys
import traceback
from typing import BinaryIO, Callable

from .. import failure
from ..loaders import BaseLoader
from ..protocol.messages import BuildRequest, ImportRequest, Job, Reply, Unfinished, encode_reply
from ..tracking.inputs import Watcher
from . import bytecode, case, forks, reaper
from .revision import ImportedRevision


def main(cache: str, framework: str, loader_name: str, *folders: str) -> None:
    """Serve until the host closes stdin. The `folders` are byte-compiled while the framework is imported."""
    reaper.continue_below()
    # Move the host's socket off stdin, so that a config cannot read from it.
    host = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _raise_limits()
    compiled = os.path.join(cache, "bytecode")
    bytecode.install(compiled, os.path.realpath(os.path.join(cache, "trees")))
    gc.disable()
    loader = importlib.import_module(f"..loaders.{loader_name}", __package__).Loader
    forks.fork(functools.partial(bytecode.prepare, folders, loader.LARGE_MODULES, compiled))
    importlib.import_module(f"..frameworks.{framework}", __package__).import_framework()
    watcher = Watcher(cache)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        _, passed, _, _ = host.recvmsg(1, socket.CMSG_SPACE(4))
        if not passed:
            os._exit(0)
        channel = array.array("i", passed[0][2][:4])[0]
        forks.fork(functools.partial(_supervise, host, channel, loader, cache, watcher))
        os.close(channel)


def _raise_limits() -> None:
    """Allow deep recursion: RETURNN builds a network with several frames for each layer."""
    _, hard = resource.getrlimit(resource.RLIMIT_STACK)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 29 if hard == resource.RLIM_INFINITY else hard, hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(100_000)


def _supervise(host: socket.socket, channel: int, loader: type[BaseLoader], cache: str, watcher: Watcher) -> None:
    """Serve one revision in a further fork, and tell the host if that dies."""
    host.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.set_inheritable(channel, False)
    requests, replies = os.fdopen(channel, "rb"), os.fdopen(os.dup(channel), "wb")

    def send(line: bytes) -> None:
        replies.write(line)
        replies.flush()

    _, status = os.waitpid(forks.fork(functools.partial(_serve_revision, requests, send, loader, cache, watcher)), 0)
    if status:
        reason = f"the process that imports the revision {forks.describe_exit(status)}"
        with contextlib.suppress(OSError):
            send(encode_reply(Reply(unfinished=Unfinished(reason))))


def _serve_revision(
    requests: BinaryIO, send: Callable[[bytes], None], loader: type[BaseLoader], cache: str, watcher: Watcher
) -> None:
    request = ImportRequest.decode(requests.readline())
    if request.quiet:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    revision = ImportedRevision(request, loader, watcher)
    gc.freeze()
    # A build makes many objects and little garbage.
    gc.set_threshold(100_000)
    gc.enable()

    def build(job: Job, scratch: str) -> Reply:
        try:
            return Reply(build=case.build(job, loader, revision, cache, scratch))
        except failure.WrongLoader as other:
            return Reply(other_loader=str(other))
        except Exception as error:
            traceback.print_exc()
            reason = failure.summary(error)
            if not isinstance(error, failure.ProbeError):
                reason = f"{reason}; -v gives the traceback"
            return Reply(unfinished=Unfinished(reason, revision.looked_for))

    for line in requests:
        if revision.failure:
            send(encode_reply(revision.failure))
        else:
            forks.run_all(BuildRequest.decode(line), build, request.scratch, send)
        send(encode_reply(Reply(done=True)))
