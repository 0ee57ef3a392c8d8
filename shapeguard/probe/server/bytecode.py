"""Caches bytecode outside `__pycache__`, so that nothing is left in the user's folders or read stale from them.

A file is compiled once for each content. So revisions share the files that they have in common, and a TensorFlow that
was installed without bytecode, as uv does it, is not compiled on every run.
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

from ..tracking import owners


def install(cache: str) -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    usual = loader.get_code

    def get_code(self: Any, name: str) -> Any:
        path = self.get_filename(name)
        if owners.is_installed(path) and os.path.exists(importlib.util.cache_from_source(path)):
            return usual(self, name)
        return _compiled(self.get_data(path), path, cache)

    loader.get_code = get_code


def prepare(folders: Sequence[str], patterns: Sequence[str], cache: str) -> None:
    """Compile the files that match the glob patterns, before they are imported."""
    for folder in folders:
        for pattern in patterns:
            for path in glob.glob(os.path.join(glob.escape(folder), pattern)):
                with contextlib.suppress(SyntaxError, ValueError), open(path, "rb") as file:
                    _compiled(file.read(), path, cache)


def _compiled(source: bytes, path: str, cache: str) -> CodeType:
    key = hashlib.sha256(importlib.util.MAGIC_NUMBER + source).digest()
    entry = os.path.join(cache, key.hex())
    with contextlib.suppress(OSError), open(entry, "rb") as reader:
        checksum, body = reader.read(32), reader.read()
        if checksum == hashlib.sha256(key + body).digest():
            code = cast(CodeType, marshal.loads(body))
            cast(Any, _imp)._fix_co_filename(code, path)
            return code
    code = compile(source, path, "exec", dont_inherit=True)
    body = marshal.dumps(code)
    draft = f"{entry}.{os.urandom(8).hex()}.tmp"
    with contextlib.suppress(OSError):
        os.makedirs(cache, exist_ok=True)
        with open(draft, "wb") as writer:
            writer.write(hashlib.sha256(key + body).digest() + body)
        os.replace(draft, entry)
    return code
