"""Keeps builds on disk, under a key made of all that they depend on."""

import functools
import hashlib
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

import msgspec

from shapeguard.probe.protocol import inputs
from shapeguard.probe.protocol.messages import Build, Job
from shapeguard.revisions.environment import PROBE
from shapeguard.system.store import Store

# Frameworks and the dynamic linker read these before the probe can watch.
_READ_AT_START = ("CXX", "KERAS_", "LD_", "NPY_", "PYTORCH_", "TF_", "TORCH_")


class Inputs:
    """Tells whether the inputs of a build are still as it found them."""

    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables
        """Those under which the probe runs."""
        self._libraries = functools.cache(lambda key: inputs.state(key, variables))

    def forget(self) -> None:
        self._libraries.cache_clear()

    def with_variables(self, states: Mapping[str, str]) -> dict[str, str]:
        """Fill in the state of the variables that a build has read, singly or all at once."""
        return {key: self.state(key) if key.startswith(("env:", "environ:")) else states[key] for key in states}

    def state(self, key: str) -> str:
        return self._libraries(key) if key.startswith("libraries:") else inputs.state(key, self.variables)

    def changed(self, states: Mapping[str, str]) -> Iterator[str]:
        """Yield the keys of the inputs that have another state now."""
        return (key for key, state in states.items() if state != self.state(key))


class Cache:
    def __init__(self, folder: Path, current: Inputs) -> None:
        self._store, self._inputs = Store(folder), current
        chosen = sorted(item for item in current.variables.items() if item[0].startswith(_READ_AT_START))
        self._shared = probe_digest() + ascii(chosen).encode()

    def key(self, code: Hashable, job: Job, attempt: int) -> str:
        """Return a build's key. The files that a config reads are not in it: an entry lists them for `get` to check."""
        parts = _digest(code), vars(job), attempt
        return hashlib.sha256(self._shared + ascii(parts).encode()).hexdigest()

    def get(self, key: str) -> Build | None:
        body = self._store.get(key)
        if body is None:
            return None
        build = msgspec.json.decode(body, type=Build)
        return None if any(self._inputs.changed(build.inputs)) else build

    def put(self, key: str, build: Build) -> None:
        self._store.put(key, msgspec.json.encode(build))


def probe_digest() -> bytes:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(PROBE.rglob("*.py")))).digest()


@functools.cache
def _digest(value: Hashable) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()
