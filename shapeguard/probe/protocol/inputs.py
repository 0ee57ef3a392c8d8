"""The state of a build's inputs: the files, folders and environment variables that it read.

An input is named `KIND:NAME`, where KIND is `file`, `exists`, `list` or `env`. The probe records its state during the
build, and the host computes the state again to tell whether a cached build still holds.
"""

from __future__ import annotations

import hashlib
import os
import stat
from typing import Mapping

_HASH_LIMIT = 1 << 26


def state(key: str, environ: Mapping[str, str]) -> str:
    """Return a short text that changes whenever the input does."""
    kind, name = key.split(":", 1)
    if kind == "env":
        return _digest(os.fsencode(environ[name])) if name in environ else "absent"
    try:
        status = os.stat(name)
        if kind == "list":
            return _digest(os.fsencode("/".join(sorted(os.listdir(name)))))
        if not stat.S_ISREG(status.st_mode):
            return f"type {stat.S_IFMT(status.st_mode)}"
        if kind == "exists":
            return f"{status.st_size} bytes"
        if status.st_size > _HASH_LIMIT:
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        with open(name, "rb") as file:
            return _digest(file.read())
    except (OSError, ValueError):
        return "absent"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
