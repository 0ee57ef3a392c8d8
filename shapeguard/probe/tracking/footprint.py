"""Records a build's footprint: the functions of the revision that it executed, including those that ran on import."""

from __future__ import annotations

import contextlib
import cProfile
import inspect
import os
import sys
import threading
from types import CodeType, FrameType
from typing import Any, Iterator, Sequence

from ..protocol.messages import WHOLE_FILE
from . import audit, owners
from .inputs import absolute

_executed: dict[int, CodeType] = {}
_opened: set[str] = set()
_is_incomplete = False
_running: tuple[Any, Any] | None = None


def _note(frame: FrameType, event: str, argument: Any) -> None:
    code = frame.f_code
    _executed[id(code)] = code


def _on_open(event: str, args: tuple[Any, ...]) -> None:
    if path := absolute(args[0]):
        frame = audit.raising_frame()
        if not (frame.f_code.co_name == "get_data" and frame.f_back and frame.f_back.f_code.co_name == "get_code"):
            _opened.add(os.path.normpath(path))


def _on_new_process(event: str, args: tuple[Any, ...]) -> None:
    if (event == "os.fork" or _is_python(*args[:2])) and (_running or sys.gettrace() is _note):
        mark_incomplete()


def _is_python(program: Any, words: Any) -> bool:
    return "python" in repr((program, words) if "-c" in words else program)


def start() -> None:
    """Start recording, with Python's own profiler, which is several times faster than a trace function."""
    global _running
    audit.listen(["open"], _on_open)
    audit.listen(["os.fork", "subprocess.Popen"], _on_new_process)
    threading.settrace(_note)
    profiler = cProfile.Profile(subcalls=False, builtins=False)
    profiler.enable()
    _running = profiler, sys.getprofile()


def stop() -> None:
    global _running
    if _running:
        (profiler, installed), _running = _running, None
        if sys.getprofile() is not installed:
            mark_incomplete()
        profiler.disable()
        threading.settrace(None)
        _executed.update((id(entry.code), entry.code) for entry in profiler.getstats())


@contextlib.contextmanager
def without_profiler() -> Iterator[None]:
    """Record through `sys.settrace` for a while, so that other code can use `sys.setprofile`."""
    if not _running:
        yield
        return
    stop()
    threading.settrace(_note)
    sys.settrace(_note)
    try:
        yield
    finally:
        if sys.gettrace() is not _note:
            mark_incomplete()
        sys.settrace(None)
        start()


def mark_incomplete() -> None:
    """Give up the footprint, because code may run in a thread or process that is not recorded."""
    global _is_incomplete
    _is_incomplete = True


def within(trees: Sequence[str]) -> dict[str, list[str]] | None:
    """Return the executed functions of each file that was imported or read. A nested one counts as its outermost."""
    stop()
    if _is_incomplete:
        return None
    prefixes = owners.prefixes(*trees)
    found: dict[str, set[str]] = {}
    named = set()
    for code in _executed.values():
        if code.co_name == "<module>" and code.co_filename.startswith(prefixes):
            functions = found.setdefault(code.co_filename, set())
            for name, inner in _nested(code, "", True):
                named.add(id(inner))
                if name and id(inner) in _executed:
                    functions.add(name)
    unattributed = (code.co_filename for key, code in _executed.items() if key not in named)
    for path in (*_opened, *unattributed):
        if path.startswith(prefixes):
            found[path] = {WHOLE_FILE}
    if any(os.path.realpath(path) != path for path in found):
        return None
    return {path[len(tree) :]: sorted(found[path]) for path in found for tree in prefixes if path.startswith(tree)}


def _nested(code: CodeType, name: str, is_scope: bool) -> Iterator[tuple[str, CodeType]]:
    """Yield each code object with the name of its function, which is empty for the body of a module or class."""
    yield "" if is_scope else name, code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            inner_name = f"{name}.{inner.co_name}".lstrip(".") if is_scope else name
            yield from _nested(inner, inner_name, is_scope and not inner.co_flags & inspect.CO_OPTIMIZED)
