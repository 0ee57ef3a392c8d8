"""`cache`: measures and empties the cache."""

import shutil
from pathlib import Path

from shapeguard.system.files import CACHE_PARTS, cache_folder


def sizes() -> dict[Path, list[int]]:
    """Return the sizes in bytes of the files in each part of the cache."""
    folders = (cache_folder() / part for part in CACHE_PARTS)
    return {folder: [path.stat().st_size for path in folder.rglob("*") if path.is_file()] for folder in folders}


def clear() -> Path:
    """Delete all that shapeguard keeps in the cache, and return the cache's folder."""
    for folder in (cache_folder() / part for part in CACHE_PARTS):
        if folder.exists():
            shutil.rmtree(folder)
    return cache_folder()
