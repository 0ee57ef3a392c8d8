"""Keeps entries of the cache on disk. Each has a checksum, so that a damaged one counts as missing."""

import contextlib
import hashlib
from pathlib import Path

from shapeguard.system.files import publish, touch


class Store:
    """Its keys are digests in hexadecimal."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> bytes | None:
        try:
            checksum, _, body = self._path(key).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(key, body):
            return None
        touch(self._path(key))
        return body

    def put(self, key: str, body: bytes) -> None:
        # An entry that is lost, to a full disk say, costs only time.
        with contextlib.suppress(OSError):
            publish(self._path(key), _checksum(key, body) + b"\n" + body, durable=False)

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / key[2:]


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()
