"""The state of a build's inputs: the files, folders and environment variables that it read.

The probe records an input's state during the build, and the host computes it again to tell whether a cached build still
holds. An input has a kind and a name:

- `file`, `exists` and `list`: a path that was read, asked about or listed. The content of a file that was only asked
  about counts too, as compiled code may go on to read it.
- `libraries`: a file in the cache that lists loaded modules. Many builds share it.
- `env`: a variable. `environ`: all whose names start so. The host knows their state, as it sets them.
- `command`: a program that was run. What it read is unknown, so its state never holds.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
from typing import Iterable, Mapping
from urllib.parse import quote, unquote_to_bytes

_HASH_LIMIT = 1 << 26
_SET_BY_SHELLS = ("_", "OLDPWD", "SHLVL")


def key_of(kind: str, name: str) -> str:
    return f"{kind}:{quote(os.fsencode(name))}"


def kind_and_name(key: str) -> tuple[str, str]:
    kind, name = key.split(":", 1)
    return kind, os.fsdecode(unquote_to_bytes(name))


def state(key: str, environ: Mapping[str, str]) -> str:
    """Return a short text that changes whenever the input does."""
    kind, name = kind_and_name(key)
    if kind == "env":
        return _digest(environ.get(name))
    if kind == "environ":
        return _digest(
            sorted((key, environ[key]) for key in environ if key.startswith(name) and key not in _SET_BY_SHELLS)
        )
    if kind == "command":
        return os.urandom(8).hex()
    if kind == "libraries":
        rows = _library_rows(name)
        return _digest([(path, known if _stamp(path) == stamp else _content(path)) for path, stamp, known in rows])
    with contextlib.suppress(OSError, ValueError):
        return f"{_digest(os.fsencode(os.readlink(name)))} to {_path_state(kind, name)}"
    return _path_state(kind, name)


def list_libraries(paths: Iterable[str], folder: str) -> tuple[str, str]:
    """Write a list of files into `folder`, and return its key and state.

    Each file has its digest, and a stamp that saves reading it again. So the state is that of the content, and
    survives installing the same packages anew.
    """
    stamped = [[path, _stamp(path)] for path in sorted(paths)]
    name = os.path.join(folder, _digest(stamped))
    rows = _library_rows(name)
    if [row[:2] for row in rows] != stamped:
        rows = [[path, stamp, _content(path)] for path, stamp in stamped]
        draft = f"{name}.{os.urandom(8).hex()}.tmp"
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            with open(draft, "w") as file:
                json.dump(rows, file)
            os.replace(draft, name)
    return key_of("libraries", name), _digest([(path, known) for path, _, known in rows])


def _library_rows(name: str) -> list[list[str]]:
    try:
        with open(name) as file:
            rows = [[str(path), stamp, known] for path, stamp, known in json.load(file)]
    except (OSError, TypeError, ValueError):
        return []
    with contextlib.suppress(OSError):
        os.utime(name)
    return rows


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def _content(path: str) -> str:
    # The time of a large library differs in each installation. The installer's record has its digest.
    return _path_state("file", path).partition(" at ")[0]


def _path_state(kind: str, path: str) -> str:
    try:
        status = os.stat(path)
        if kind == "list":
            return _digest(sorted(map(os.fsencode, os.listdir(path))))
        if not stat.S_ISREG(status.st_mode):
            return f"type {stat.S_IFMT(status.st_mode)}"
        if status.st_size > _HASH_LIMIT:
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()[:32]
    except (OSError, ValueError):
        return "absent"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
