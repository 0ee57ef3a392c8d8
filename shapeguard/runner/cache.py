"""Keeps builds on disk, under a key made of all that they depend on."""

import contextlib
import functools
import hashlib
from collections.abc import Hashable, Mapping
from pathlib import Path

import msgspec

from shapeguard.core.revision import Revision
from shapeguard.probe.protocol import inputs
from shapeguard.probe.protocol.messages import Build, Job
from shapeguard.revisions.environment import PROBE
from shapeguard.system.files import publish, touch


class Cache:
    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        self._folder, self._variables = folder, variables
        chosen = sorted(item for item in variables.items() if item[0].startswith(("TF_", "TORCH_", "PYTORCH_", "CXX")))
        self._shared = probe_digest() + ascii(chosen).encode()

    def key(self, revision: Revision, job: Job, attempt: int, reused: bool) -> str:
        """Return a build's key. The files that a config reads are not in it: an entry lists them for `get` to check."""
        parts = _digest(revision.identity), vars(job), attempt, reused
        return hashlib.sha256(self._shared + ascii(parts).encode()).hexdigest()

    def get(self, key: str) -> Build | None:
        try:
            checksum, _, body = self._path(key).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(key, body):
            return None
        build = msgspec.json.decode(body, type=Build)
        fresh = all(inputs.state(name, self._variables) == state for name, state in build.inputs.items())
        touch(self._path(key))
        return build if fresh else None

    def put(self, key: str, build: Build) -> None:
        body = msgspec.json.encode(build)
        # An entry that is lost, to a full disk say, costs only time.
        with contextlib.suppress(OSError):
            publish(self._path(key), _checksum(key, body) + b"\n" + body, durable=False)

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / key[2:]


def probe_digest() -> bytes:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(PROBE.rglob("*.py")))).digest()


@functools.cache
def _digest(value: Hashable) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()
