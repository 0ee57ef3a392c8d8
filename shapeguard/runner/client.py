"""Builds cases on this machine: starts the probe's servers, and exchanges `protocol.messages` with them."""

import contextlib
import itertools
import selectors
import socket
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, cast

import msgspec

from shapeguard.core.errors import UnfinishedError
from shapeguard.core.loaders import LOADERS, install_command
from shapeguard.probe.protocol import messages
from shapeguard.probe.protocol.environment import Environment
from shapeguard.probe.protocol.messages import Build, Job, Limits, Outcome, PackageCopy, Reply, Unfinished, Untestable
from shapeguard.revisions.environment import PROBE
from shapeguard.runner.cache import Inputs
from shapeguard.system.processes import ProcessGroup
from shapeguard.system.streams import pipe_to_stderr

# How many revisions stay imported, for the next request.
_IDLE_REVISIONS = 4
_MANY = 16
"""So many cases for each core at one revision make up for the time in which it is imported."""


@dataclass(frozen=True)
class BuildOrder:
    """One case at one revision."""

    environment: Environment
    packages: tuple[PackageCopy, ...]
    overlay: tuple[str, ...]
    job: Job

    def has(self, framework: str) -> bool:
        folders = *self.overlay, *(item.folder for item in self.packages)
        return (
            not framework or self.environment.has(framework) or any(Path(item, framework).is_dir() for item in folders)
        )


class _Target(NamedTuple):
    """One revision in one server. There is a server for each environment and loader."""

    server: tuple[Environment, str]
    packages: tuple[PackageCopy, ...]
    overlay: tuple[str, ...]
    prelude: str


@dataclass
class _Exchange:
    """A request that is under way."""

    target: _Target
    jobs: list[tuple[int, Job]]
    """Each with the index of its order."""
    answered: set[int] = field(default_factory=set)
    failure: Untestable | Unfinished | None = None
    """The outcome of all jobs that get no reply of their own."""
    buffer: bytes = b""


class _Server:
    def __init__(
        self, python: str, processes: ProcessGroup, arguments: list[str], variables: dict[str, str], *, verbose: bool
    ) -> None:
        self._python = python
        self._log = Path(tempfile.mkdtemp(dir=processes.scratch), "probe.log")
        self.control, theirs = socket.socketpair()
        self._log.touch()
        with theirs, pipe_to_stderr() if verbose else self._log.open("wb") as output:
            command = [python, str(PROBE / "__main__.py"), "serve", *arguments]
            self.process = processes.start(
                command, stdin=theirs, stdout=output, stderr=output, env=variables, cwd=processes.scratch
            )

    def connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(self.control, [b"."], [theirs.fileno()])
        return ours

    def raise_if_ended(self) -> None:
        # Its sockets close a moment before its exit status is there.
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = self.process.wait(2)
            said = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise UnfinishedError(
                f"{self._python} ended with status {status} while it loaded its libraries"
                f"{': ' + said if said else ''}. Run again with -v to see its output."
            )


class LocalBuilder:
    def __init__(self, processes: ProcessGroup, cache: Path, limits: Limits, inputs: Inputs, *, verbose: bool) -> None:
        self._inputs = inputs
        self._processes, self._cache, self._limits, self._verbose = processes, cache, limits, verbose
        self._servers: dict[tuple[Environment, str], _Server] = {}
        self._idle: dict[_Target, socket.socket] = {}
        self._read: dict[_Target, dict[str, str]] = defaultdict(dict)
        """The inputs of the builds so far. Among them are those of what stays imported."""

    @property
    def width(self) -> int:
        return self._limits.jobs

    def close(self) -> None:
        for channel in (*self._idle.values(), *(server.control for server in self._servers.values())):
            channel.close()

    def refresh(self) -> None:
        for target, states in list(self._read.items()):
            if changed := list(self._inputs.changed(states)):
                del self._read[target]
                is_server_stale = any(key.startswith("libraries:") for key in changed)
                for other in list(self._idle):
                    if other == target or (is_server_stale and other.server == target.server):
                        self._idle.pop(other).close()
                if is_server_stale and target.server in self._servers:
                    self._servers.pop(target.server).control.close()

    def start(self, environment: Environment, loader: str) -> None:
        self._start((environment, loader), [])

    def run(self, orders: Sequence[BuildOrder]) -> Iterator[tuple[int, Outcome]]:
        pending = {index: order.job.loader for index, order in enumerate(orders)}
        # Each round hands the cases whose loader was guessed wrongly on to the next.
        for _ in LOADERS:
            servers: dict[tuple[Environment, str], dict[_Target, _Exchange]] = defaultdict(dict)
            for index, loader in pending.items():
                order, framework = orders[index], LOADERS[loader].framework
                if order.has(framework):
                    target = _Target((order.environment, loader), order.packages, order.overlay, order.job.prelude)
                    exchange = servers[target.server].setdefault(target, _Exchange(target, []))
                    exchange.jobs.append((index, replace(order.job, loader=loader)))
                else:
                    command = install_command(order.environment.executable, framework)
                    yield index, Unfinished(f"it needs {framework}. Run: {command}")
            pending = {}
            for server, exchanges in servers.items():
                self._start(server, [item.folder for target in list(exchanges)[:2] for item in target.packages])
            for exchanges in servers.values():
                for index, answer in self._exchange(list(exchanges.values())):
                    if isinstance(answer, str):
                        pending[index] = answer
                    else:
                        yield index, answer
        yield from ((index, Unfinished("no loader takes it")) for index in pending)

    def _start(self, key: tuple[Environment, str], folders: list[str]) -> None:
        if key not in self._servers or self._servers[key].process.poll() is not None:
            environment, loader = key
            arguments = [str(self._cache), LOADERS[loader].framework, loader, *dict.fromkeys(folders)]
            python, variables = environment.executable, self._inputs.variables
            self._servers[key] = _Server(python, self._processes, arguments, variables, verbose=self._verbose)

    def _exchange(self, exchanges: list[_Exchange]) -> Iterator[tuple[int, Outcome | str]]:
        """Yield each order's index with its outcome, or with the name of the loader that it belongs to.

        Cases that start together may outgrow the memory together. One that is killed then runs again, alone.
        """
        alone = {index: _Exchange(item.target, [(index, job)]) for item in exchanges for index, job in item.jobs}
        is_crowded, killed = self.width > 1 and len(alone) > 1, []
        # A few cases at each of several revisions run side by side. Many keep the cores busy by themselves.
        groups = [[item] for item in exchanges if len(item.jobs) > _MANY * self.width]
        groups.append([item for item in exchanges if len(item.jobs) <= _MANY * self.width])
        for index, answer in itertools.chain.from_iterable(map(self._run_side_by_side, filter(None, groups))):
            if is_crowded and isinstance(answer, Unfinished) and answer.is_killed:
                killed.append(index)
            else:
                yield index, answer
        for index in killed:
            yield from self._run_side_by_side([alone[index]])

    def _run_side_by_side(self, exchanges: list[_Exchange]) -> Iterator[tuple[int, Outcome | str]]:
        at_once, queue = min(len(exchanges), self.width), exchanges[::-1]
        with selectors.DefaultSelector() as selector:
            try:
                while queue or selector.get_map():
                    while queue and len(selector.get_map()) < at_once:
                        exchange = queue.pop()
                        selector.register(self._send(exchange, self.width // at_once), selectors.EVENT_READ, exchange)
                    for ready, _ in selector.select():
                        yield from self._receive(selector, cast(socket.socket, ready.fileobj), ready.data)
            finally:
                for key in list(selector.get_map().values()):
                    cast(socket.socket, key.fileobj).close()

    def _send(self, exchange: _Exchange, parallel: int) -> socket.socket:
        target, limits = exchange.target, replace(self._limits, jobs=parallel)
        requests: list[object] = [messages.BuildRequest([job for _, job in exchange.jobs], limits)]
        channel = self._idle.pop(target, None)
        if channel is None:
            channel, scratch = self._servers[target.server].connect(), str(self._processes.scratch)
            code = list(target.packages), list(target.overlay), target.prelude
            requests.insert(0, messages.ImportRequest(*code, scratch, not self._verbose, limits.timeout))
        with contextlib.suppress(ConnectionError):
            channel.sendall(b"".join(map(messages.encode, requests)))
        return channel

    def _receive(
        self, selector: selectors.BaseSelector, channel: socket.socket, exchange: _Exchange
    ) -> Iterator[tuple[int, Outcome | str]]:
        try:
            data = channel.recv(1 << 20)
        except ConnectionError:
            data = b""
        *lines, exchange.buffer = (exchange.buffer + data).split(b"\n")
        done = False
        for reply in (msgspec.json.decode(line, type=Reply) for line in lines):
            done, failure = reply.done, reply.untestable or reply.unfinished
            if reply.job is None:
                exchange.failure = failure or exchange.failure
            elif answer := reply.build or reply.other_loader or failure:
                exchange.answered.add(reply.job)
                if isinstance(answer, Build):
                    answer = replace(answer, inputs=self._inputs.with_variables(answer.inputs))
                    self._read[exchange.target].update(answer.inputs)
                yield exchange.jobs[reply.job][0], answer
        if data and not done:
            return
        selector.unregister(channel)
        if done and not exchange.failure:
            self._idle[exchange.target] = channel
            while len(self._idle) > _IDLE_REVISIONS:
                self._idle.pop(next(iter(self._idle))).close()
        else:
            channel.close()
        if not done and not exchange.failure:
            self._servers[exchange.target.server].raise_if_ended()
        for position, (index, _) in enumerate(exchange.jobs):
            if position not in exchange.answered:
                yield index, exchange.failure or Unfinished("the probe gave no answer")
