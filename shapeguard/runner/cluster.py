"""Builds cases on the workers of a dask.distributed cluster, which see the same files as the host does."""

import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shapeguard.core.errors import ShapeguardError, UnfinishedError, UsageError
from shapeguard.probe.protocol.environment import Environment
from shapeguard.probe.protocol.messages import Limits, Outcome, Unfinished
from shapeguard.revisions.environment import describe_environment
from shapeguard.runner.cache import probe_digest
from shapeguard.runner.client import BuildOrder, LocalBuilder
from shapeguard.system.processes import ProcessGroup

_this_thread = threading.local()


@dataclass(frozen=True)
class _Setup:
    cache: Path
    limits: Limits
    probe_digest: bytes


class ClusterBuilder:
    def __init__(self, address: str, cache: Path, limits: Limits) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("--scheduler needs dask. Run: pip install distributed dask-jobqueue") from None
        try:
            self._client = Client(address, set_as_default=False, timeout=min(limits.timeout, 30))
        except (OSError, ValueError) as error:
            raise UnfinishedError(f"no scheduler answers at {address} ({error}). Check the address.") from None
        self._setup = _Setup(cache, replace(limits, jobs=1), probe_digest())

    @property
    def width(self) -> int:
        return max(int(sum(self._client.nthreads().values())), 1)

    def close(self) -> None:
        self._client.close()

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
            yield futures[future], outcome


class _Worker:
    """Keeps the probe's servers of one worker thread running, from task to task and from run to run."""

    def __init__(self, setup: _Setup) -> None:
        self.setup, self.processes = setup, ProcessGroup()
        self.builder = LocalBuilder(self.processes, setup.cache, setup.limits, verbose=False)
        self._checked: set[Environment] = set()

    def check(self, order: BuildOrder) -> None:
        """Raise unless the order's environment and files are the same here as on the host."""
        if (wanted := order.environment) not in self._checked:
            own = describe_environment(wanted.executable, self.processes)
            has_same_packages = own._replace(path=wanted.path, modules=wanted.modules) == wanted
            if not has_same_packages or probe_digest() != self.setup.probe_digest:
                step = "Start it in the same environment."
                raise UnfinishedError(f"a worker's packages or its shapeguard differ from ours. {step}")
            self._checked.add(wanted)
        for path in (*(folder for _, folder in order.folders), order.job.config):
            if not Path(path).exists():
                raise UnfinishedError(
                    f"a worker cannot see {path}. Put the configs and SHAPEGUARD_CACHE on a shared disk."
                )


def _build(setup: _Setup, order: BuildOrder) -> Outcome:
    worker: _Worker | None = getattr(_this_thread, "worker", None)
    if worker is None or worker.setup != setup:
        if worker:
            worker.builder.close()
            worker.processes.close()
        worker = _this_thread.worker = _Worker(setup)
    worker.check(order)
    ((_, outcome),) = worker.builder.run([order])
    return outcome
