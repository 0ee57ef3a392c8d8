"""Which of a revision's code a case has executed, counting what ran on import."""

from __future__ import annotations

import contextlib
import cProfile
import inspect
import os
import sys
import threading
from types import CodeType, FrameType
from typing import Any, Iterator

WHOLE = "*"
"""In place of a function's name: the file was read as text, so that any edit can matter."""

_executed: dict[int, CodeType] = {}
_opened: set[str] = set()
_doubted = _listening = False
_running: tuple[Any, Any] | None = None


def _note(frame: FrameType, event: str, argument: Any) -> None:
    code = frame.f_code
    _executed[id(code)] = code


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(args[0], (str, bytes, os.PathLike)):
        frame = sys._getframe(1)
        if not (frame.f_code.co_name == "get_data" and frame.f_back and frame.f_back.f_code.co_name == "get_code"):
            _opened.add(os.path.abspath(os.fsdecode(args[0])))
    elif _starts_python(event, args) and (_running or sys.gettrace() is _note):
        doubt()


def _starts_python(event: str, args: tuple[Any, ...]) -> bool:
    if event != "subprocess.Popen":
        return event == "os.fork"
    program, words = args[:2]
    return "python" in repr((program, words) if "-c" in words else program)


def start() -> None:
    """Python's own profiler notes the calls, several times faster than a function of ours would."""
    global _listening, _running
    if not _listening:
        _listening = True
        sys.addaudithook(_audit)
    threading.settrace(_note)
    profiler = cProfile.Profile(subcalls=False, builtins=False)
    profiler.enable()
    _running = profiler, sys.getprofile()


def stop() -> None:
    global _running
    if _running:
        (profiler, installed), _running = _running, None
        if sys.getprofile() is not installed:
            doubt()
        profiler.disable()
        threading.settrace(None)
        _executed.update((id(entry.code), entry.code) for entry in profiler.getstats())


@contextlib.contextmanager
def without_profiler() -> Iterator[None]:
    """For code that needs `sys.setprofile` for itself. Calls are then noted through `sys.settrace`."""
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
            doubt()
        sys.settrace(None)
        start()


def doubt() -> None:
    """Code may run where we do not see it."""
    global _doubted
    _doubted = True


def within(tree: str) -> dict[str, list[str]] | None:
    """For each file that was imported or read, its functions that ran. A nested one counts as its outermost."""
    stop()
    if _doubted:
        return None
    prefix = tree + os.sep
    found: dict[str, set[str]] = {}
    named = set()
    for code in _executed.values():
        if code.co_name == "<module>" and code.co_filename.startswith(prefix):
            functions = found.setdefault(code.co_filename, set())
            for name, inner in _nested(code, "", True):
                named.add(id(inner))
                if name and id(inner) in _executed:
                    functions.add(name)
    strays = (code.co_filename for key, code in _executed.items() if key not in named)
    for path in (*_opened, *strays):
        if path.startswith(prefix):
            found[path] = {WHOLE}
    if any(os.path.realpath(path) != path for path in found):
        return None
    return {path[len(prefix) :]: sorted(functions) for path, functions in found.items()}


def _nested(code: CodeType, name: str, is_scope: bool) -> Iterator[tuple[str, CodeType]]:
    """Each code object with the function that it is part of. The bodies of modules and classes are part of none."""
    yield "" if is_scope else name, code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            inner_name = f"{name}.{inner.co_name}".lstrip(".") if is_scope else name
            yield from _nested(inner, inner_name, is_scope and not inner.co_flags & inspect.CO_OPTIMIZED)
