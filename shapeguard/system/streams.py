"""Keeps a reader that stops early, such as `head`, from changing what a run does."""

import contextlib
import io
import os
import sys
import threading
from typing import IO, Any


class _Output(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def ignore_closed_pipes() -> None:
    """Make stdout and stderr drop what nobody reads, and escape what they cannot encode."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8", "backslashreplace"))
        elif stream is getattr(sys, f"__{name}__"):
            buffer = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True))


def pipe_to_stderr() -> IO[bytes]:
    """Return a pipe for a child's output. Writing to stderr itself, it would fail once the reader stops."""
    reading, writing = os.pipe()

    def relay() -> None:
        with open(reading, "rb", buffering=0) as pipe:
            while data := pipe.read(1 << 16):
                with contextlib.suppress(OSError):
                    while data and sys.__stderr__:
                        data = data[os.write(sys.__stderr__.fileno(), data) :]

    threading.Thread(target=relay, daemon=True).start()
    return open(writing, "wb")
