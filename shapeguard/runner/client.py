"""The host's end of the probe's protocol: see `probe.serve`."""

import contextlib
import json
import selectors
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.json import decode

from shapeguard.core.errors import UnfinishedError
from shapeguard.probe import loaders as backends
from shapeguard.probe.protocol.messages import Build, Outcome, Unfinished, Untestable
from shapeguard.revisions.environment import PROBE, Environment, probe_variables
from shapeguard.system.processes import ProcessGroup

# Revisions that stay imported, for the next request.
_KEPT = 4


@dataclass(frozen=True)
class Order:
    """One case at one revision."""

    trees: tuple[str, ...]
    """The folder that holds RETURNN, and after it that of the package, if that is another."""
    package: str
    job: dict[str, Any]


@dataclass(frozen=True)
class Limits:
    jobs: int
    timeout: float
    memory: float


class _Reply(Struct):
    job: int | None = None
    build: Build | None = None
    backend: str | None = None
    untestable: str | None = None
    unfinished: str | None = None
    done: bool = False


class _Server:
    def __init__(self, python: str, processes: ProcessGroup, arguments: list[str], *, verbose: bool) -> None:
        self._python = python
        self._log = processes.scratch / f"probe-{arguments[1]}.log"
        self.control, theirs = socket.socketpair()
        with theirs, self._log.open("wb") as log:
            output = sys.__stderr__ if verbose else log
            command = [python, str(PROBE / "__main__.py"), "serve", *arguments]
            self._process = processes.start(
                command, stdin=theirs, stdout=output, stderr=output, env=probe_variables(), cwd=processes.scratch
            )

    def connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(self.control, [b"."], [theirs.fileno()])
        return ours

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def check(self) -> None:
        """Raise if it has ended. Its sockets close a moment before its status is there."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = self._process.wait(2)
            said = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise UnfinishedError(
                f"{self._python} ended with status {status} while it loaded its libraries"
                f"{': ' + said if said else ''}. Run again with -v to see its output."
            )


@dataclass
class _Exchange:
    """A request that is under way."""

    key: tuple[str, tuple[str, ...]]
    indices: list[int]
    waiting: set[int]
    rest: Outcome | None = None
    buffer: bytes = b""


class Probes:
    """Builds on this machine. A backend's server starts when it is first needed."""

    def __init__(
        self, environment: Environment, processes: ProcessGroup, cache: Path, limits: Limits, *, verbose: bool
    ) -> None:
        self._environment, self._processes, self._cache = environment, processes, cache
        self._limits, self._verbose = limits, verbose
        self._servers: dict[str, _Server] = {}
        self._idle: dict[tuple[str, tuple[str, ...]], socket.socket] = {}

    @property
    def width(self) -> int:
        return self._limits.jobs

    def close(self) -> None:
        for channel in (*self._idle.values(), *(server.control for server in self._servers.values())):
            channel.close()

    def run(self, orders: Sequence[Order]) -> Iterator[tuple[int, Outcome]]:
        """One outcome for each order, with the order's index, as they arrive."""
        available = self._environment.backends
        pending = {
            index: backends.guess(order.job["config"], dict(order.job["overrides"]), available)
            for index, order in enumerate(orders)
        }
        for _ in backends.LIBRARIES:
            groups: dict[str, dict[tuple[str, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
            for index, backend in pending.items():
                if backend in available:
                    groups[backend][orders[index].trees].append(index)
                else:
                    command = f"{self._environment.executable} -m pip install {backends.INSTALL[backend]}"
                    yield index, Unfinished(f"it needs {backends.LIBRARIES[backend]}. Run: {command}")
            pending = {}
            for backend, by_trees in groups.items():
                self._start(backend, [trees[0] for trees in by_trees])
            for backend, by_trees in groups.items():
                # A few cases at each of several revisions run side by side. Many keep the cores busy by themselves.
                exchanges = [_Exchange((backend, trees), indices, set(indices)) for trees, indices in by_trees.items()]
                at_once = min(len(exchanges), self.width)
                at_once = 1 if max(len(item.indices) for item in exchanges) > 8 * self.width else at_once
                for index, answer in self._exchange(orders, exchanges, at_once):
                    if isinstance(answer, str):
                        pending[index] = answer
                    else:
                        yield index, answer
        yield from ((index, Unfinished("no backend takes it")) for index in pending)

    def _start(self, backend: str, trees: list[str]) -> None:
        if backend not in self._servers or self._servers[backend].has_ended:
            arguments = [str(self._cache), backend, *dict.fromkeys(trees[:2])]
            self._servers[backend] = _Server(
                self._environment.executable, self._processes, arguments, verbose=self._verbose
            )

    def _exchange(
        self, orders: Sequence[Order], exchanges: list[_Exchange], at_once: int
    ) -> Iterator[tuple[int, Outcome | str]]:
        """A text in place of an outcome names the backend that the case belongs to."""
        queue = exchanges[::-1]
        with selectors.DefaultSelector() as selector:
            try:
                while queue or selector.get_map():
                    while queue and len(selector.get_map()) < at_once:
                        exchange = queue.pop()
                        selector.register(
                            self._send(orders, exchange, self.width // at_once), selectors.EVENT_READ, exchange
                        )
                    for ready, _ in selector.select():
                        yield from self._receive(selector, ready)
            finally:
                for key in list(selector.get_map().values()):
                    assert isinstance(key.fileobj, socket.socket)
                    key.fileobj.close()

    def _send(self, orders: Sequence[Order], exchange: _Exchange, parallel: int) -> socket.socket:
        backend, trees = exchange.key
        limits = self._limits
        jobs = [orders[index].job for index in exchange.indices]
        lines: list[dict[str, Any]] = [
            {"jobs": jobs, "parallel": parallel, "timeout": limits.timeout, "memory": limits.memory}
        ]
        channel = self._idle.pop(exchange.key, None)
        if channel is None:
            channel = self._servers[backend].connect()
            opening = {"trees": trees, "package": orders[exchange.indices[0]].package, "timeout": limits.timeout}
            lines.insert(0, {**opening, "scratch": str(self._processes.scratch), "quiet": not self._verbose})
        with contextlib.suppress(ConnectionError):
            channel.sendall("".join(json.dumps(line) + "\n" for line in lines).encode())
        return channel

    def _receive(
        self, selector: selectors.BaseSelector, ready: selectors.SelectorKey
    ) -> Iterator[tuple[int, Outcome | str]]:
        channel, exchange = ready.fileobj, ready.data
        assert isinstance(channel, socket.socket)
        try:
            data = channel.recv(1 << 20)
        except ConnectionError:
            data = b""
        *lines, exchange.buffer = (exchange.buffer + data).split(b"\n")
        done = False
        for reply in (decode(line, type=_Reply) for line in lines):
            done = reply.done
            if reply.job is not None:
                exchange.waiting.remove(exchange.indices[reply.job])
                yield exchange.indices[reply.job], reply.build or reply.backend or Unfinished(reply.unfinished or "")
            elif not done:
                exchange.rest = Untestable(reply.untestable) if reply.untestable else Unfinished(reply.unfinished or "")
        if data and not done:
            return
        selector.unregister(channel)
        if done and not exchange.rest:
            self._idle[exchange.key] = channel
            while len(self._idle) > _KEPT:
                self._idle.pop(next(iter(self._idle))).close()
        else:
            channel.close()
        if not done and not exchange.rest:
            self._servers[exchange.key[0]].check()
        yield from (
            (index, exchange.rest or Unfinished("the probe gave no answer")) for index in sorted(exchange.waiting)
        )
