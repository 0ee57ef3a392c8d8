"""Where the cache is, and how a file is published."""

import os
import secrets
from pathlib import Path

import platformdirs

CACHE_PARTS = ("builds", "bytecode", "corpus", "drafts", "locks", "trees")
"""All that we write in the cache folder, which the user may have pointed at a folder with other things in it."""


def cache_folder() -> Path:
    return Path(os.environ.get("SHAPEGUARD_CACHE") or platformdirs.user_cache_dir("shapeguard")).absolute()


def publish(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write by rename, so that a reader sees the old file or the new one, whenever the writer dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
