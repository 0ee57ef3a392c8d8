"""Builds on the workers of a dask.distributed cluster, which see the same files as the host does."""

import dataclasses
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from shapeguard.core.errors import ShapeguardError, UnfinishedError, UsageError
from shapeguard.probe.protocol.messages import Outcome, Unfinished
from shapeguard.revisions.environment import Environment
from shapeguard.runner.cache import probe_digest
from shapeguard.runner.client import Limits, Order, Probes
from shapeguard.system.processes import ProcessGroup

_on_worker = threading.local()


@dataclasses.dataclass(frozen=True)
class _Setup:
    environment: Environment
    cache: Path
    limits: Limits
    probe: bytes


class Cluster:
    def __init__(self, address: str, environment: Environment, cache: Path, limits: Limits) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("--scheduler needs dask. Run: pip install distributed dask-jobqueue") from None
        try:
            self._client = Client(address, set_as_default=False, timeout=min(limits.timeout, 30))
        except (OSError, ValueError) as error:
            raise UnfinishedError(f"no scheduler answers at {address} ({error}). Check the address.") from None
        self._setup = _Setup(environment, cache, dataclasses.replace(limits, jobs=1), probe_digest())

    @property
    def width(self) -> int:
        return max(int(sum(self._client.nthreads().values())), 1)

    def close(self) -> None:
        self._client.close()

    def run(self, orders: Sequence[Order]) -> Iterator[tuple[int, Outcome]]:
        """dask gives the task of a worker that dies to another. It waits for as long as there is no worker."""
        from distributed import as_completed

        futures = {
            self._client.submit(_build, self._setup, order, pure=False, priority=-index): index
            for index, order in enumerate(orders)
        }
        for future in as_completed(futures, loop=self._client.loop):
            try:
                outcome = future.result()
            except ShapeguardError:
                raise
            except Exception as error:
                outcome = Unfinished(f"the cluster could not build it: {type(error).__name__}: {error}")
            yield futures[future], outcome


def _build(setup: _Setup, order: Order) -> Outcome:
    """Each of a worker's threads keeps its probes warm, from task to task and from run to run."""
    if getattr(_on_worker, "setup", None) != setup:
        if hasattr(_on_worker, "setup"):
            del _on_worker.setup
            _on_worker.probes.close()
            _on_worker.processes.close()
        processes = ProcessGroup()
        own = Environment.of(setup.environment.executable, processes)
        if (own.python, own.machine, own.packages, probe_digest()) != (
            *(getattr(setup.environment, name) for name in ("python", "machine", "packages")),
            setup.probe,
        ):
            processes.close()
            raise UnfinishedError(
                "a worker has other packages, or another shapeguard. Start it in the same environment."
            )
        _on_worker.processes, _on_worker.setup = processes, setup
        _on_worker.probes = Probes(own, processes, setup.cache, setup.limits, verbose=False)
    for path in (*order.trees, order.job["config"]):
        if not Path(path).exists():
            raise UnfinishedError(f"a worker cannot see {path}. Put the configs and SHAPEGUARD_CACHE on a shared disk.")
    ((_, outcome),) = _on_worker.probes.run([order])
    return outcome  # type: ignore[no-any-return]
