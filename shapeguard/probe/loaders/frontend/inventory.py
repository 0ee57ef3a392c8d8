"""Takes the inventory of a model's code: the defaults with which the revision's functions and classes are called."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from types import CodeType, FrameType
from typing import Any, Callable, Iterable, Iterator

from ... import failure
from ...protocol.inventory import Call, Inventory, as_source
from ...tracking import owners
from ..returnn import source
from ..returnn.inventory import settings_named_in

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
        inventory.settings_read.update(dict.fromkeys(sorted(settings_named_in(frame)), "None"))
        name, function = _function_of(frame)
        file, defaults = caller.f_code.co_filename, _defaults_in_use(function, frame)
        if not defaults or owners.is_own(file):
            return None
        line = (file == config and source.config_line(config, caller.f_lineno, None)) or caller.f_lineno
        call = Call(name, failure.without_folders(file), line, file == config, file.startswith(folder), {}, {})

        def on_return(frame: FrameType, event: str, _: Any) -> None:
            if event == "return":
                now = frame.f_locals
                resolved = {key: now[key] for key in defaults if now.get(key, defaults[key]) is not defaults[key]}
                inventory.calls.append(call._replace(defaults=_literals(defaults), resolved=_literals(resolved)))

        frame.f_trace_lines = False
        return on_return

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(None)


def _function_of(frame: FrameType) -> tuple[str, Any]:
    """Return the name by which a config calls the running function, and the function if it can be found."""
    code = frame.f_code
    for owner in type(frame.f_locals.get("self")).__mro__:
        method = vars(owner).get(code.co_name)
        if getattr(method, "__code__", None) is code:
            return owner.__name__ if code.co_name == "__init__" else f"{owner.__name__}.{code.co_name}", method
    function = frame.f_globals.get(code.co_name)
    return code.co_name, function if getattr(function, "__code__", None) is code else None


def _defaults_in_use(function: Any, frame: FrameType) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values() if function else ()
    given = frame.f_locals
    return {item.name: item.default for item in parameters if given.get(item.name) is item.default}


def _literals(values: dict[str, Any]) -> dict[str, str]:
    texts = {name: as_source(value) for name, value in values.items()}
    return {name: text for name, text in texts.items() if "..." not in text and len(text) <= _MOST_CHARACTERS}
