"""Builds cases on the workers of a dask.distributed cluster, which see the same files as the host does."""

import contextlib
import functools
import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shapeguard.core.errors import ShapeguardError, UnfinishedError, UsageError
from shapeguard.probe.protocol.environment import Environment
from shapeguard.probe.protocol.inputs import kind_and_name
from shapeguard.probe.protocol.messages import Build, Limits, Outcome, Unfinished
from shapeguard.revisions.environment import describe_environment
from shapeguard.runner.cache import Inputs, probe_digest
from shapeguard.runner.client import BuildOrder, LocalBuilder
from shapeguard.system.processes import ProcessGroup

# A worker cannot tell that the host has died, so it ends its processes after this many seconds without a task.
_IDLE_SECONDS = 15


@dataclass(frozen=True)
class _Setup:
    run: str
    """Differs for each command, so that a worker serves none with what it imported for another."""
    cache: Path
    limits: Limits
    probe_digest: bytes
    variables: dict[str, str]


class ClusterBuilder:
    def __init__(self, address: str, cache: Path, limits: Limits, inputs: Inputs) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("--scheduler needs dask. Run: pip install distributed dask-jobqueue") from None
        try:
            self._client = Client(address, set_as_default=False, timeout=min(limits.timeout, 30))
        except (OSError, ValueError) as error:
            raise UnfinishedError(f"no scheduler answers at {address} ({error}). Check the address.") from None
        self._inputs = inputs
        self._setup = _Setup(uuid.uuid4().hex, cache, replace(limits, jobs=1), probe_digest(), inputs.variables)

    @property
    def width(self) -> int:
        return max(int(sum(self._client.nthreads().values())), 1)

    def close(self) -> None:
        self.refresh()
        self._client.close()

    def refresh(self) -> None:
        # A worker that is gone has nothing left to end.
        with contextlib.suppress(Exception):
            self._client.run(_end_run, self._setup.run, on_error="ignore")
        self._setup = replace(self._setup, run=uuid.uuid4().hex)

    def start(self, environment: Environment, loader: str) -> None:
        """Do nothing, as it is not known which workers will build."""

    def run(self, orders: Sequence[BuildOrder]) -> Iterator[tuple[int, Outcome]]:
        """Submit a task for each order. dask moves those of a worker that dies, and waits while there is no worker."""
        from distributed import as_completed

        submit = functools.partial(self._client.submit, _build, self._setup, pure=False)
        futures = {submit(order, priority=-index): index for index, order in enumerate(orders)}
        for future in as_completed(futures, loop=self._client.loop):
            try:
                outcome, states = future.result()
            except ShapeguardError:
                raise
            except Exception as error:
                outcome, states = Unfinished(f"the cluster could not build it: {type(error).__name__}: {error}"), {}
            yield futures[future], self._refusal(states) or outcome

    def _refusal(self, states: dict[str, str]) -> Unfinished | None:
        """Refuse a build if its inputs, as the worker sees them after it, are not what this machine sees."""
        for kind, name in map(kind_and_name, self._inputs.changed(states)):
            what = "installed packages" if kind == "libraries" else name
            return Unfinished(f"a worker sees {what} otherwise than this machine does; use a shared disk")
        return None


class _Worker:
    """Keeps the probe's servers of one worker thread running from task to task, under the host's variables."""

    def __init__(self, setup: _Setup) -> None:
        self.setup, self._processes, self._inputs = setup, ProcessGroup(), Inputs(setup.variables)
        self._builder = LocalBuilder(self._processes, setup.cache, setup.limits, self._inputs, verbose=False)
        self._checked: set[Environment] = set()
        self._lock, self._timer = threading.Lock(), threading.Timer(_IDLE_SECONDS, self.close)
        self._is_closed = False

    def resume(self) -> bool:
        """Keep the worker from closing for being idle. Return whether it can still build."""
        self._timer.cancel()
        with self._lock:
            return not self._is_closed

    def close(self) -> None:
        """End its processes. Any thread may call this, also during a build."""
        self._timer.cancel()
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._processes.close()

    def build(self, order: BuildOrder) -> tuple[Outcome, dict[str, str]]:
        """Return the outcome, and the present state of its inputs. The build itself may have changed some."""
        try:
            self._check(order)
            ((_, outcome),) = self._builder.run([order])
        finally:
            self._timer = threading.Timer(_IDLE_SECONDS, self.close)
            self._timer.daemon = True
            self._timer.start()
        keys = [key for key in outcome.inputs if not key.startswith("command:")] if isinstance(outcome, Build) else []
        return outcome, {key: self._inputs.state(key) for key in keys}

    def _check(self, order: BuildOrder) -> None:
        """Raise unless the order's environment and files are the same here as on the host."""
        if (wanted := order.environment) not in self._checked:
            own = describe_environment(wanted.executable, self._processes, variables=self.setup.variables)
            if own._replace(modules=wanted.modules) != wanted or probe_digest() != self.setup.probe_digest:
                step = "Start it in the same environment."
                raise UnfinishedError(f"a worker's packages or its shapeguard differ from ours. {step}")
            self._checked.add(wanted)
        for path in (*(package.folder for package in order.packages), *order.overlay, order.job.config):
            if not Path(path).exists():
                raise UnfinishedError(
                    f"a worker cannot see {path}. Put the configs and SHAPEGUARD_CACHE on a shared disk."
                )


_workers: dict[int, _Worker] = {}
"""In a worker's process, by thread."""


def _build(setup: _Setup, order: BuildOrder) -> tuple[Outcome, dict[str, str]]:
    worker = _workers.get(threading.get_ident())
    if worker is None or worker.setup != setup or not worker.resume():
        if worker:
            worker.close()
        worker = _workers[threading.get_ident()] = _Worker(setup)
    return worker.build(order)


def _end_run(run: str) -> None:
    for worker in list(_workers.values()):
        if worker.setup.run == run:
            worker.close()
