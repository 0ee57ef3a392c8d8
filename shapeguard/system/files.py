"""Locates the cache, normalises paths, and writes files atomically."""

import contextlib
import os
import secrets
import stat
from pathlib import Path

import platformdirs

from shapeguard.core.errors import UsageError

CACHE_PARTS = {
    "builds": "*/*",
    "bytecode": "*",
    "clones": None,
    "corpus": "*/*",
    "drafts": "*/*",
    "edits": "*/*",
    "libraries": "*",
    "locks": None,
    "ops": "*",
    "overlays": "*/*",
    "tensors": "*",
    "trees": "*",
}
"""All that we write in the cache folder, which the user may have pointed at a folder with other things in it.

Each part has the glob of its entries, which are evicted as a whole, or None if it stays.
"""


def cache_folder() -> Path:
    return Path(os.environ.get("SHAPEGUARD_CACHE") or platformdirs.user_cache_dir("shapeguard")).absolute()


def absolute(path: Path | str) -> Path:
    """Return the absolute path, with links resolved only where they lead to the current folder or one above it.

    So `$PWD/a` equals `a` also in a folder that was entered through a link, while other links keep their names.
    """
    path, here = Path(os.path.abspath(path)), Path.cwd()
    anchor = next(folder for folder in (path, *path.parents) if here.is_relative_to(folder.resolve()))
    return anchor.resolve() / path.relative_to(anchor)


def touch(path: Path) -> None:
    """Mark an entry of the cache as used."""
    with contextlib.suppress(OSError):
        os.utime(path)


def check_writable(flag: str, path: Path) -> None:
    """Raise unless the file can be created. Call this before long work, so that a typo does not lose its result."""
    home = next(folder for folder in path.absolute().parents if folder.exists())
    if not home.is_dir() or not os.access(home, os.W_OK):
        raise UsageError(f"{flag}: cannot write into {home}. Give a place in a folder that you may write to.")


def overwrite(path: Path, content: bytes, like: Path) -> None:
    """Publish a user's file through any link, with the permissions that it has, or else with those of `like`."""
    if not path.is_file():
        publish(path.resolve(), content, mode=like.stat().st_mode | stat.S_IWUSR)
    elif path.read_bytes() != content:
        publish(path.resolve(), content, mode=path.stat().st_mode)


def publish(path: Path, content: bytes, *, durable: bool = True, mode: int | None = None) -> None:
    """Write by rename, so that a reader sees the old file or the new one, whenever the writer dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if mode is not None:
                draft.chmod(stat.S_IMODE(mode))
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
