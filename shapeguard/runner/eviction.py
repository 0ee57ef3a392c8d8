"""Keeps the cache within its size limit, by removing what has not been used for the longest time."""

import contextlib
import os
import shutil
import time
from pathlib import Path

from shapeguard.core.errors import UsageError
from shapeguard.system.files import CACHE_PARTS

DEFAULT_LIMIT = 10.0
# Using an entry updates its time, except for bytecode, which is cheap to remake.
_ENTRIES = [f"{part}/{entries}" for part, entries in CACHE_PARTS.items() if entries]
_HOUR = 3600.0


def limit() -> float:
    """Return the cache's size limit in bytes."""
    text = os.environ.get("SHAPEGUARD_CACHE_LIMIT") or DEFAULT_LIMIT
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise UsageError(f"SHAPEGUARD_CACHE_LIMIT is {text!r}. Give a number of gigabytes.")


def evict(cache: Path, most: float) -> None:
    """Shrink the cache, at most once an hour. What was used in the last six hours stays: a run may be reading it."""
    stamp, now = cache / "locks" / "evicted", time.time()
    with contextlib.suppress(OSError):
        if stamp.exists() and now - stamp.stat().st_mtime < _HOUR:
            return
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.touch()
        entries = sorted(
            (path.stat().st_mtime, size(path), path) for pattern in _ENTRIES for path in cache.glob(pattern)
        )
        total = sum(own for _, own, _ in entries)
        for used, own, path in entries:
            if total <= most or now - used < 6 * _HOUR:
                return
            shutil.rmtree(path) if path.is_dir() else path.unlink()
            total -= own


def size(path: Path) -> int:
    if not path.is_dir():
        return path.stat().st_size
    return sum(os.lstat(os.path.join(folder, name)).st_size for folder, _, names in os.walk(path) for name in names)
