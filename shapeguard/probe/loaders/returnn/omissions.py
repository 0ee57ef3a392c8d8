"""Says what a run of a RETURNN config leaves out, in the same words for net dicts and for the frontend."""

from __future__ import annotations

import contextlib
import dis
import inspect
from typing import Any, Callable, Iterator

from ...protocol.snapshot import NotRun

NO_LOSS = "There is no loss, so no gradient was taken."
OTHER_EPOCHS = "The model depends on the epoch, and only one was tried; --epoch N tries another."
NOTHING_TO_TRAIN_ON = NotRun("idle", "there is no loss")


def other_steps(step: int) -> str:
    return (
        f"The model or its learning rate reads the global step, and only step {step} was tried; --step N tries another."
    )


def reads_argument(function: Callable[..., Any], name: str) -> bool:
    """Return whether a function's own code uses the argument of this name."""
    instructions = dis.get_instructions(function) if inspect.isfunction(function) else ()
    return any(
        item.argval == name and item.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE"))
        for item in instructions
    )


@contextlib.contextmanager
def noting_reads(owner: type, name: str, note: Callable[[], None]) -> Iterator[None]:
    """Call `note` whenever this property of a class is read, if the revision has it."""
    usual = vars(owner).get(name)
    if not isinstance(usual, property):
        yield
        return

    def read(instance: Any) -> Any:
        note()
        return usual.__get__(instance)

    setattr(owner, name, property(read, usual.fset))
    try:
        yield
    finally:
        setattr(owner, name, usual)
