"""Caches bytecode outside `__pycache__`, so that nothing is left in the user's folders or read stale from them.

A file is compiled once for each content. So revisions share the files that they have in common, and a TensorFlow that
was installed without bytecode, as uv does it, is not compiled on every run. The files of a revision are compiled with
the markers of `tracking.coverage`.
"""

from __future__ import annotations

import _imp
import contextlib
import glob
import hashlib
import importlib.machinery
import importlib.util
import marshal
import os
from types import CodeType
from typing import Any, Sequence, cast

from ..standins import paths
from ..tracking import coverage, owners

with open(coverage.__file__, "rb") as _file:
    _MARKERS = _file.read()
    """Stands in a key for the way in which markers are placed."""


def install(cache: str, trees: str) -> None:
    """`trees` is the folder that holds the copies of all revisions."""
    loader: Any = importlib.machinery.SourceFileLoader
    usual = loader.get_code

    def get_code(self: Any, name: str) -> Any:
        path = self.get_filename(name)
        if owners.is_installed(path) and os.path.exists(importlib.util.cache_from_source(path)):
            return usual(self, name)
        source = self.get_data(path)
        if is_of_revision := path.startswith(trees + os.sep) and not owners.is_installed(path):
            coverage.note_import(source, path)
        code = _compiled(source, path, cache, is_of_revision and coverage.can_mark(source))
        return code if owners.is_library(path) else paths.mapped(code)

    loader.get_code = get_code


def prepare(folders: Sequence[str], patterns: Sequence[str], cache: str) -> None:
    """Compile the files that match the glob patterns, before they are imported."""
    for folder in folders:
        for pattern in patterns:
            for path in glob.glob(os.path.join(glob.escape(folder), pattern)):
                with contextlib.suppress(SyntaxError, ValueError), open(path, "rb") as file:
                    _compiled(source := file.read(), path, cache, coverage.can_mark(source))


def _compiled(source: bytes, path: str, cache: str, is_marked: bool) -> CodeType:
    key = hashlib.sha256(importlib.util.MAGIC_NUMBER + (_MARKERS if is_marked else b"") + source).digest()
    entry = os.path.join(cache, key.hex())
    with contextlib.suppress(OSError), open(entry, "rb") as reader:
        checksum, body = reader.read(32), reader.read()
        if checksum == hashlib.sha256(key + body).digest():
            code = cast(CodeType, marshal.loads(body))
            cast(Any, _imp)._fix_co_filename(code, path)
            return code
    code = compile(coverage.with_markers(source, path) if is_marked else source, path, "exec", dont_inherit=True)
    body = marshal.dumps(code)
    draft = f"{entry}.{os.urandom(8).hex()}.tmp"
    with contextlib.suppress(OSError):
        os.makedirs(cache, exist_ok=True)
        with open(draft, "wb") as writer:
            writer.write(hashlib.sha256(key + body).digest() + body)
        os.replace(draft, entry)
    return code
