"""Says what a run of a RETURNN config leaves out, in the same words for net dicts and for the frontend."""

from __future__ import annotations

import contextlib
import dis
import inspect
import sys
from typing import Any, Callable, Iterable, Iterator

from ... import failure
from ...protocol.snapshot import NotRun

NO_LOSS = "the backward pass (there is no loss)"
NOTHING_TO_TRAIN_ON = NotRun("idle", "there is no loss")


def other_steps(step: int, readers: Iterable[str]) -> str:
    return f"other steps (read in {', '.join(readers)}; only step {step} was tried, and --step N tries another)"


def other_epochs(readers: Iterable[str]) -> str:
    return f"other epochs (read in {', '.join(readers)}; only one was tried, and --epoch N tries another)"


def reads_argument(function: Callable[..., Any], name: str) -> bool:
    """Return whether a function's own code uses the argument of this name."""
    instructions = dis.get_instructions(function) if inspect.isfunction(function) else ()
    return any(
        item.argval == name and item.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE"))
        for item in instructions
    )


@contextlib.contextmanager
def noting_reads(owner: type, name: str, note: Callable[[str], None]) -> Iterator[None]:
    """Call `note` with the reader's file and line whenever this property of a class is read, if it exists."""
    usual = vars(owner).get(name)
    if not isinstance(usual, property):
        yield
        return

    def read(instance: Any) -> Any:
        frame = sys._getframe(1)
        # The class may read its own property for its caller.
        while frame.f_back and frame.f_globals.get("__name__") == owner.__module__:
            frame = frame.f_back
        note(f"{failure.without_folders(frame.f_code.co_filename)}:{frame.f_lineno}")
        return usual.__get__(instance)

    setattr(owner, name, property(read, usual.fset))
    try:
        yield
    finally:
        setattr(owner, name, usual)
