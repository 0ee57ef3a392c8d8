"""Builds on disk, under a key made of all that they depend on."""

import contextlib
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.tracking import inputs
from shapeguard.revisions.environment import PROBE, Environment
from shapeguard.system.files import publish, touch


class Cache:
    def __init__(self, folder: Path, environment: Environment, variables: Mapping[str, str]) -> None:
        self._folder = folder
        self._variables = variables
        libraries = sorted(
            item for item in variables.items() if item[0].startswith(("TF_", "TORCH_", "PYTORCH_", "CXX"))
        )
        self._shared = hashlib.sha256(
            msgspec.msgpack.encode([probe_digest(), environment.identity, libraries])
        ).digest()

    def key(self, content: str, job: dict[str, Any], attempt: int) -> str:
        """Which files a config reads is known only after its build, so an entry lists them and `get` checks them."""
        return hashlib.sha256(self._shared + ascii((content, job, attempt)).encode()).hexdigest()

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


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()
