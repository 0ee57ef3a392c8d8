"""Records the Python functions that chosen layers call, with the fingerprints of their arguments and results."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from types import FrameType, FunctionType
from typing import Any, Collection, NamedTuple

from ... import failure
from ...numerics import fingerprint
from ...protocol.inspection import Function, FunctionCall
from ...protocol.snapshot import Values
from ...tracking import owners
from .adapter import Adapter
from .calls import arguments_of

_MOST_CALLS = 1000
"""For one layer in one pass."""


class _Running(NamedTuple):
    frame: FrameType
    layer: str
    function: Function
    arguments: list[Any]
    operations: int


class FunctionTrace:
    def __init__(self, adapter: Adapter, layers: Collection[str]) -> None:
        self.batch = ""
        self.calls: list[FunctionCall] = []
        self.functions: dict[str, dict[Function, None]] = {layer: {} for layer in layers}
        self._adapter = adapter
        self._running: list[_Running] = []
        self._counts: Counter[tuple[str, str]] = Counter()

    def called(self, frame: FrameType, layer: str, operations: int) -> None:
        """`operations` counts those of the framework so far, which tells the functions that compute from the others."""
        code = frame.f_code
        if layer not in self.functions or code.co_name.startswith("<") or owners.is_installed(code.co_filename):
            return
        name = ".".join(filter(None, (_module_of(frame), getattr(code, "co_qualname", code.co_name))))
        function = Function(name, failure.without_folders(code.co_filename), code.co_firstlineno)
        self.functions[layer][function] = None
        if not code.co_flags & inspect.CO_GENERATOR:
            positional, named = arguments_of(frame)
            self._running.append(_Running(frame, layer, function, [*positional, *named.values()], operations))

    def returned(self, frame: FrameType, result: Any, operations: int) -> None:
        if not self._running or frame is not self._running[-1].frame:
            return
        _, layer, function, arguments, earlier = self._running.pop()
        if operations > earlier and self._counts[layer, self.batch] < _MOST_CALLS and (results := self._values(result)):
            self._counts[layer, self.batch] += 1
            values, lengths = self._values(arguments), tuple(self._adapter.lengths_in(arguments))
            has_closure = bool(set(frame.f_code.co_freevars) - {"__class__"}) or any(map(_is_closure, arguments))
            self.calls.append(
                FunctionCall(layer, self.batch, function, _text(arguments), values, lengths, results, has_closure)
            )

    def _values(self, value: Any) -> tuple[Values, ...]:
        arrays = (self._adapter.array_of(self._adapter.raw(item[1])) for item in self._adapter.tensors_in(value))
        return tuple(fingerprint.of_variable(array) for array in arrays if array is not None)


def _is_closure(value: Any) -> bool:
    return isinstance(value, functools.partial) or (isinstance(value, FunctionType) and bool(value.__closure__))


def _module_of(frame: FrameType) -> str | None:
    """Return the name of a function's module. A config is none."""
    return frame.f_globals.get("__name__") if frame.f_globals.get("__spec__") else None


def _text(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"({', '.join(map(_text, value[:20]))})"
    if value is None or isinstance(value, (bool, int, float, str)):
        return repr(value)
    # Dim tags are told apart by their sizes.
    return f"{type(value).__name__} {value.dimension}" if hasattr(type(value), "is_batch_dim") else type(value).__name__
