"""Caches bytecode outside `__pycache__`, so that nothing is left in the user's folders or read stale from them.

A file is compiled once for each content. So revisions share the files that they have in common, and a TensorFlow that
was installed without bytecode, as uv does it, is not compiled on every run. The files of a revision are compiled with
`tracking.markers`.
"""

from __future__ import annotations

import _imp
import contextlib
import functools
import glob
import hashlib
import importlib.machinery
import importlib.util
import marshal
import os
from pathlib import Path
from types import CodeType
from typing import Any, Sequence, cast

from ..protocol import runs
from ..standins import paths
from ..tracking import coverage, footprint, inputs, markers, owners
from . import splicing

_MARKING = b"".join(Path(str(module.__file__)).read_bytes() for module in (markers, runs, splicing))
"""Stands in a key for the way in which markers are placed."""


def install(cache: str, trees: str) -> None:
    """`trees` is the folder that holds the copies of all revisions."""
    loader: Any = importlib.machinery.SourceFileLoader
    usual = loader.get_code

    def get_code(self: Any, name: str) -> Any:
        path = self.get_filename(name)
        if owners.is_installed(path) and os.path.exists(importlib.util.cache_from_source(path)):
            code = usual(self, name)
            footprint.note_import(path, code, functools.partial(self.get_data, path))
            return code
        source = self.get_data(path)
        if is_of_revision := path.startswith(trees + os.sep) and not owners.is_installed(path):
            coverage.note_import(source, path)
        with inputs.unwatched():
            code = _compiled(source, path, cache, is_of_revision and markers.can_mark(source))
        footprint.note_import(path, code, lambda: source)
        return code if owners.is_library(path) else paths.mapped(code)

    loader.get_code = get_code


def prepare(folders: Sequence[str], patterns: Sequence[str], cache: str) -> None:
    """Compile the files that match the glob patterns, before they are imported."""
    for folder in folders:
        for pattern in patterns:
            for path in glob.glob(os.path.join(glob.escape(folder), pattern)):
                with contextlib.suppress(SyntaxError, ValueError), open(path, "rb") as file:
                    _compiled(source := file.read(), path, cache, markers.can_mark(source))


def _compiled(source: bytes, path: str, cache: str, is_marked: bool) -> CodeType:
    method = importlib.util.MAGIC_NUMBER + (_MARKING if is_marked else b"")
    entry = _Entry(cache, method + source)
    code = entry.read()
    if code is None and is_marked:
        # The end of a path is the same in the copies of all revisions.
        latest = _Entry(cache, method + b"\0" + os.fsencode("/".join(path.split(os.sep)[-3:])))
        code, functions = splicing.compiled(source, path, latest.read() or {})
        latest.write(functions)
        entry.write(code)
    elif code is None:
        entry.write(code := compile(source, path, "exec", dont_inherit=True))
    cast(Any, _imp)._fix_co_filename(code, path)
    return cast(CodeType, code)


class _Entry:
    """A file in the cache. It has a checksum, so that a damaged one counts as missing."""

    def __init__(self, cache: str, subject: bytes) -> None:
        self._key = hashlib.sha256(subject).digest()
        self._path = os.path.join(cache, self._key.hex())

    def read(self) -> Any:
        with contextlib.suppress(OSError), open(self._path, "rb") as reader:
            checksum, body = reader.read(32), reader.read()
            return marshal.loads(body) if checksum == hashlib.sha256(self._key + body).digest() else None
        return None

    def write(self, value: Any) -> None:
        body, draft = marshal.dumps(value), f"{self._path}.{os.urandom(8).hex()}.tmp"
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(draft), exist_ok=True)
            with open(draft, "wb") as writer:
                writer.write(hashlib.sha256(self._key + body).digest() + body)
            os.replace(draft, self._path)
