"""Does work ahead of time in threads, to use the time in which other programs run."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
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


@contextlib.contextmanager
def meanwhile(steps: Iterator[object]) -> Iterator[None]:
    """Take the steps for as long as the block runs. An error ends them, and shows when the work is asked for again."""
    is_over = threading.Event()

    def take_steps() -> None:
        for _ in steps:
            if is_over.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        pool.submit(take_steps)
        try:
            yield
        finally:
            is_over.set()
