"""Reads the objects of a git repository through one process. A process for each would take most of a scan's time."""

import contextlib
import os
import tempfile
import threading
import weakref
from typing import IO, cast

from shapeguard.revisions.git import Git, GitError

_readers: "weakref.WeakSet[ObjectReader]" = weakref.WeakSet()


def end_processes() -> None:
    """End the processes of all readers. One that is used again starts another."""
    for reader in list(_readers):
        reader.end_process()


class ObjectReader:
    def __init__(self, git: Git) -> None:
        self._git, self._lock = git, threading.Lock()
        self._batch: _Batch | None = None
        _readers.add(self)

    def end_process(self) -> None:
        with self._lock:
            self._batch = None

    def read(self, name: str) -> bytes | None:
        """Return the content of the object that git resolves a name to, or None if there is none."""
        with self._lock:
            batch = self._batch if self._batch and self._batch.is_running() else _Batch(self._git)
            # A process whose answer was not read to its end is of no further use.
            self._batch = None
            content = batch.read(name)
            self._batch = batch
        return content


class _Batch:
    def __init__(self, git: Git) -> None:
        with contextlib.ExitStack() as resources:
            self._errors = resources.enter_context(tempfile.TemporaryFile())
            self._process = resources.enter_context(git.start("cat-file", "--batch", stderr=self._errors))
            resources.callback(self._process.kill)
            weakref.finalize(self, resources.pop_all().close)

    def is_running(self) -> bool:
        """Return False once it has ended, as it does when a user presses Ctrl-C at Python's prompt."""
        return self._process.poll() is None

    def read(self, name: str) -> bytes | None:
        requests, answers = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        with contextlib.suppress(BrokenPipeError):
            os.write(requests.fileno(), os.fsencode(f"{name}\n"))
        header = answers.readline().split()
        if header and not header[-1].isdigit():
            return None
        if header and len(content := answers.read(int(header[-1]) + 1)) > int(header[-1]):
            return content[:-1]
        status = self._process.wait()
        self._errors.seek(0)
        raise GitError.of("cat-file", status, self._errors.read())
