"""Takes the inventory of a model's code: the arguments with which the revision's functions and classes are called."""

from __future__ import annotations

import contextlib
import os
import sys
from types import CodeType, FrameType
from typing import Any, Callable, Iterable, Iterator

from ... import failure
from ...protocol.inventory import Call, Inventory, as_source
from ..returnn import source

_MOST_CHARACTERS = 100


@contextlib.contextmanager
def noting_calls(inventory: Inventory, config: str, package_folders: Iterable[str]) -> Iterator[None]:
    folders = [os.path.join(folder, "") for folder in package_folders]
    seen: set[tuple[CodeType, CodeType, int]] = set()

    def on_call(frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        code, caller = frame.f_code, frame.f_back
        folder = next((item for item in folders if code.co_filename.startswith(item)), None)
        if not folder or not caller or (place := (code, caller.f_code, caller.f_lineno)) in seen:
            return None
        seen.add(place)
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        name = _class_of(frame) if code.co_name in ("__init__", "__call__") else code.co_name
        file, is_from_config = caller.f_code.co_filename, caller.f_code.co_filename == config
        arguments = _literals(frame, names)
        unset = [key for key in names if _is_unset(frame.f_locals.get(key))]
        line = (is_from_config and source.config_line(config, caller.f_lineno, None)) or caller.f_lineno
        name += ".__call__" * (code.co_name == "__call__")

        def on_return(frame: FrameType, event: str, _: Any) -> None:
            if event != "return":
                return
            resolved = {key: text for key, text in _literals(frame, unset).items() if text != "None"}
            is_internal = file.startswith(folder)
            if resolved or (arguments and (code.co_name == "__init__" or not is_internal)):
                shown = failure.without_folders(file)
                inventory.calls.append(Call(name, shown, line, is_from_config, is_internal, arguments, resolved))

        frame.f_trace_lines = False
        return on_return

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(None)


def _class_of(frame: FrameType) -> str:
    """Return the name of the class that defines the running method."""
    code = frame.f_code
    classes = type(frame.f_locals.get("self")).__mro__
    owners = (item for item in classes if getattr(vars(item).get(code.co_name), "__code__", None) is code)
    return next(owners, classes[0]).__name__


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, type) and value.__name__ == "NotSpecified")


def _literals(frame: FrameType, names: Iterable[str]) -> dict[str, str]:
    values = frame.f_locals
    texts = {name: as_source(values.get(name, ...)) for name in names if not isinstance(values.get(name), (dict, list))}
    return {name: text for name, text in texts.items() if "..." not in text and len(text) <= _MOST_CHARACTERS}
