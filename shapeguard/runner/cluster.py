"""Builds cases on the workers of a dask.distributed cluster, which see the same files as the host does."""

import contextlib
import functools
import os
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

_workers: dict[int, "_Worker"] = {}
"""In a worker's process, by thread."""
# These name things of the machine, and not of the user's set-up.
_OF_THE_MACHINE = ("TMPDIR", "TEMP", "TMP")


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

    def run(self, orders: Sequence[BuildOrder]) -> Iterator[tuple[int, Outcome]]:
        """Submit a task for each order. dask moves those of a worker that dies, and waits while there is no worker."""
        from distributed import as_completed

        submit = functools.partial(self._client.submit, _build, self._setup, pure=False)
        futures = {submit(order, priority=-index): index for index, order in enumerate(orders)}
        for future in as_completed(futures, loop=self._client.loop):
            try:
                outcome = future.result()
            except ShapeguardError:
                raise
            except Exception as error:
                outcome = Unfinished(f"the cluster could not build it: {type(error).__name__}: {error}")
            yield futures[future], self._checked(outcome) if isinstance(outcome, Build) else outcome

    def _checked(self, build: Build) -> Build | Unfinished:
        """Refuse a build that has read other files than a build here would."""
        build = replace(build, inputs=self._inputs.with_variables(build.inputs))
        for kind, name in map(kind_and_name, self._inputs.changed(build.inputs)):
            if kind != "command":
                what = "installed packages" if kind == "libraries" else name
                return Unfinished(f"a worker sees {what} otherwise than this machine does; use a shared disk")
        return build


class _Worker:
    """Keeps the probe's servers of one worker thread running from task to task, under the host's variables."""

    def __init__(self, setup: _Setup) -> None:
        self.setup, self.processes = setup, ProcessGroup()
        self._variables = {name: value for name, value in setup.variables.items() if name not in _OF_THE_MACHINE}
        self._variables |= {name: os.environ[name] for name in _OF_THE_MACHINE if name in os.environ}
        self.builder = LocalBuilder(self.processes, setup.cache, setup.limits, Inputs(self._variables), verbose=False)
        self._checked: set[Environment] = set()

    def close(self) -> None:
        self.builder.close()
        self.processes.close()

    def check(self, order: BuildOrder) -> None:
        """Raise unless the order's environment and files are the same here as on the host."""
        if (wanted := order.environment) not in self._checked:
            own = describe_environment(wanted.executable, self.processes, variables=self._variables)
            if own._replace(modules=wanted.modules) != wanted or probe_digest() != self.setup.probe_digest:
                step = "Start it in the same environment."
                raise UnfinishedError(f"a worker's packages or its shapeguard differ from ours. {step}")
            self._checked.add(wanted)
        for path in (*(package.folder for package in order.packages), order.job.config):
            if not Path(path).exists():
                raise UnfinishedError(
                    f"a worker cannot see {path}. Put the configs and SHAPEGUARD_CACHE on a shared disk."
                )


def _build(setup: _Setup, order: BuildOrder) -> Outcome:
    worker = _workers.pop(threading.get_ident(), None)
    if worker is None or worker.setup != setup:
        if worker:
            worker.close()
        worker = _Worker(setup)
    try:
        worker.check(order)
        ((_, outcome),) = worker.builder.run([order])
    finally:
        _workers[threading.get_ident()] = worker
    return outcome


def _end_run(run: str) -> None:
    """End the processes that idle threads have started for a run."""
    for thread, worker in list(_workers.items()):
        if worker.setup.run == run and (idle := _workers.pop(thread, None)):
            idle.close()
