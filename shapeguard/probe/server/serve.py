"""The fork server. It imports a framework once, forks to import each revision, and forks again to build each case.

`protocol.messages` describes what it exchanges with the host.
"""

from __future__ import annotations

import array
import contextlib
import dataclasses
import functools
import gc
import importlib.util
import io
import os
import resource
import signal
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Callable, NamedTuple, cast

from .. import failure
from ..loaders import BaseLoader
from ..protocol.messages import BuildRequest, ImportRequest, Job, Reply, Unfinished, Untestable, encode, encode_reply
from ..tracking import owners
from ..tracking.inputs import Watcher
from . import bytecode, case, forks, reaper
from .revision import ImportedRevision, PreludeError

_WITHOUT_PRELUDE = 75
"""The exit status with which the process of a revision asks for another try."""


class _Server(NamedTuple):
    cache: str
    framework: str
    loader_name: str

    @property
    def loader(self) -> type[BaseLoader]:
        return cast("type[BaseLoader]", importlib.import_module(f"..loaders.{self.loader_name}", __package__).Loader)

    @property
    def compiled(self) -> str:
        return os.path.join(self.cache, "bytecode")

    def prepare(self) -> None:
        _raise_limits()
        bytecode.install(self.compiled, os.path.realpath(os.path.join(self.cache, "trees")))
        gc.disable()

    def import_framework(self) -> None:
        if self.framework:
            importlib.import_module(f"..frameworks.{self.framework}", __package__).import_framework()
        self.loader.import_libraries()


def main(cache: str, framework: str, loader_name: str, *folders: str) -> None:
    """Serve until the host closes stdin. The `folders` are byte-compiled while the framework is imported."""
    reaper.continue_below()
    # Move the host's socket off stdin, so that a config cannot read from it.
    host = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    server = _Server(cache, framework, loader_name)
    server.prepare()
    forks.fork(functools.partial(bytecode.prepare, folders, server.loader.LARGE_MODULES, server.compiled))
    # Each revision's overlay may bring a framework that the interpreter lacks.
    if framework and importlib.util.find_spec(framework):
        server.import_framework()
    watcher = Watcher(cache)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        _, passed, _, _ = host.recvmsg(1, socket.CMSG_SPACE(4))
        if not passed:
            os._exit(0)
        channel = array.array("i", passed[0][2][:4])[0]
        forks.fork(functools.partial(_supervise, host, channel, server, watcher))
        os.close(channel)


def alone(cache: str, framework: str, loader_name: str, channel: str, request_file: str, *folders: str) -> None:
    """Serve one revision, which brings its own version of the framework or of a module that this imports.

    `folders` are those of the packages under test that are among these.
    """
    server, request = _Server(cache, framework, loader_name), ImportRequest.decode(Path(request_file).read_bytes())
    os.set_inheritable(int(channel), False)
    server.prepare()
    owners.add_site([*folders, *request.overlay])
    try:
        server.import_framework()
    except Exception as error:
        traceback.print_exc()
        reason = f"{framework} cannot be imported with it: {failure.summary(error)}"
        _answer(int(channel), lambda line: _send(int(channel), encode_reply(Reply(untestable=Untestable(reason)))))
    else:
        _serve_revision(request, int(channel), server, Watcher(cache))
    os._exit(0)


def _raise_limits() -> None:
    """Allow deep recursion: RETURNN builds a network with several frames for each layer."""
    _, hard = resource.getrlimit(resource.RLIMIT_STACK)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 29 if hard == resource.RLIM_INFINITY else hard, hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(100_000)


def _supervise(host: socket.socket, channel: int, server: _Server, watcher: Watcher) -> None:
    """Serve one revision in a further fork, and tell the host if that dies."""
    host.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.set_inheritable(channel, False)
    # Without a buffer, the requests that follow stay in the socket for whichever process serves them.
    request = ImportRequest.decode(io.FileIO(channel, closefd=False).readline())
    for attempt in (request, dataclasses.replace(request, prelude="")):
        _, status = os.waitpid(forks.fork(functools.partial(_start_revision, attempt, channel, server, watcher)), 0)
        if not (attempt.prelude and os.WIFEXITED(status) and os.WEXITSTATUS(status) == _WITHOUT_PRELUDE):
            break
    if status:
        reason = f"the process that imports the revision {forks.describe_exit(status)}"
        with contextlib.suppress(OSError):
            _send(channel, encode_reply(Reply(unfinished=Unfinished(reason))))


def _start_revision(request: ImportRequest, channel: int, server: _Server, watcher: Watcher) -> None:
    if request.quiet:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    loaded = {*sys.modules, server.framework} - {""}
    folders = [item.folder for item in request.packages if item.name in loaded]
    replaced = {name.partition(".")[0] for folder in request.overlay for name in os.listdir(folder)} & loaded
    if folders or replaced:
        with tempfile.NamedTemporaryFile(dir=request.scratch, delete=False) as file:
            file.write(encode(request))
        os.set_inheritable(channel, True)
        arguments = [sys.argv[0], "serve.alone", *server, str(channel), file.name, *folders]
        os.execv(sys.executable, [sys.executable, *arguments])
    _serve_revision(request, channel, server, watcher)


def _serve_revision(request: ImportRequest, channel: int, server: _Server, watcher: Watcher) -> None:
    loader, send = server.loader, functools.partial(_send, channel)
    try:
        revision = ImportedRevision(request, loader, watcher)
    except PreludeError:
        os._exit(_WITHOUT_PRELUDE)
    gc.freeze()
    # A build makes many objects and little garbage.
    gc.set_threshold(100_000)
    gc.enable()

    def build(job: Job, scratch: str) -> Reply:
        try:
            outcome = case.build(job, loader, revision, server.cache, scratch)
            return Reply(untestable=outcome) if isinstance(outcome, Untestable) else Reply(build=outcome)
        except failure.WrongLoader as other:
            return Reply(other_loader=str(other))
        except Exception as error:
            traceback.print_exc()
            reason = failure.summary(error)
            if not isinstance(error, failure.ProbeError):
                reason = f"{reason}; -v gives the traceback"
            return Reply(unfinished=Unfinished(reason, revision.looked_for))

    def answer(line: bytes) -> None:
        if revision.failure:
            send(encode_reply(revision.failure))
        else:
            forks.run_all(BuildRequest.decode(line), build, request.scratch, send)

    _answer(channel, answer)


def _answer(channel: int, answer: Callable[[bytes], None]) -> None:
    """Answer each request until the host hangs up."""
    for line in os.fdopen(channel, "rb", closefd=False):
        answer(line)
        _send(channel, encode_reply(Reply(done=True)))


def _send(channel: int, line: bytes) -> None:
    with os.fdopen(channel, "wb", closefd=False) as replies:
        replies.write(line)
