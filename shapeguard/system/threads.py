"""Runs work in threads that mostly waits for other programs."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")

_AT_ONCE = 4


def side_by_side(work: Callable[[T], object], items: Iterable[T]) -> None:
    """Do the work for each item ahead of time. Its errors are dropped, and show when it is asked for again."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        wait([pool.submit(work, item) for item in items])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
