"""Records the calls of a model's modules through `sys.setprofile`, which touches neither them nor their classes.

A layer is a module at one place of call. The calls of a loop come from one place, and are the steps of one layer.
"""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections import Counter
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Callable, Hashable, Iterator

import torch

from ...tracking import footprint
from .flow import Flow
from .model import ROOT, Model, frontend
from .tensors import Taken, is_tensor, raw_of

_MOST_STEPS = 200


@dataclass
class Seen:
    """One tensor that goes into a layer or comes out of it."""

    layer_class: str
    path: str | None = None
    """That of the module, for its first result."""
    part_of: str | None = None
    is_input: bool = False
    in_list: bool = False
    sources: dict[str, None] = field(default_factory=dict)
    steps: list[Taken] = field(default_factory=list)


@dataclass
class Call:
    name: str
    module: Any
    frame: FrameType | None
    inputs: dict[str, tuple[Any, frozenset[str]]] = field(default_factory=dict)
    """Each tensor, with the origins that it has outside."""
    arguments: tuple[list[Any], dict[str, Any]] | None = None


class Names:
    """The second place at which a module is called is `path#2`. All runs of a case share these."""

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        self._counts: Counter[str] = Counter()

    def of(self, base: str, place: Hashable) -> str:
        if (base, place) not in self._names:
            self._counts[base] += 1
            self._names[base, place] = base + f"#{self._counts[base]}" * (self._counts[base] > 1)
        return self._names[base, place]


class Recorder:
    def __init__(self, model: Model, names: Names, step: str, *, values: bool) -> None:
        self.seen: dict[str, Seen] = {}
        """In the order in which they were first computed."""
        self.calls: dict[str, Call] = {}
        self.fault: Exception | None = None
        self.flow = Flow()
        self._model, self._names, self._values = model, names, values
        self._methods = {
            id(code): name for kind in {type(item) for _, item in model.modules} for code, name in _methods(kind)
        }
        self._stack = [Call(step, None, None)]
        self._dim_origins: dict[int, str] = {}
        self._busy = False

    def watch(self, function: Any, **arguments: Any) -> None:
        self._stack[0].frame = sys._getframe()
        with footprint.without_profiler(), self.flow:
            sys.setprofile(self._event)
            try:
                function(**arguments)
            finally:
                sys.setprofile(None)

    def note(self, name: str, seen: Seen, tensor: Any, fallback: Any = ()) -> None:
        """From here on, what is computed from the tensor has `name` as its source."""
        seen = self.seen.setdefault(name, seen)
        seen.sources.update(dict.fromkeys(sorted(self.flow.origins(raw_of(tensor))) or fallback))
        if not seen.steps or (self._values and len(seen.steps) < _MOST_STEPS):
            seen.steps.append(Taken.of(tensor, self._values))
            for dim in seen.steps[-1].dims or ():
                self._dim_origins.setdefault(id(dim), name)
        self.flow.set_origins(raw_of(tensor), frozenset([name]))

    def _event(self, frame: FrameType, event: str, result: Any) -> None:
        if self._busy:
            return
        handle: Callable[[FrameType, Any], None]
        if event == "call" and id(frame.f_code) in self._methods:
            handle = self._enter
        elif event == "return" and frame is self._stack[-1].frame:
            handle = self._leave
        else:
            return
        self._busy = True
        try:
            # Reading a tensor runs RETURNN's code, which a footprint has to hold.
            sys.call_tracing(handle, (frame, result))
        except Exception as error:
            # Raised from here, it would look like the model's.
            self.fault = error
        self._busy = False

    def _enter(self, frame: FrameType, result: None) -> None:
        (module, *positional), named = arguments_of(frame)
        path, caller = self._model.paths.get(id(module)), self._stack[-1]
        # A module that calls itself does so through `super()`, its `forward` or a helper.
        if path is None or caller.module is module:
            return
        method = self._methods[id(frame.f_code)]
        given = [*positional, *(named[key] for key in sorted(named))]
        tensors = [(tensor, in_list) for _, tensor, in_list in tensors_in(tuple(given))]
        if method and not tensors:
            return
        name = self._names.of(
            ".".join(filter(None, (path, method))) or ROOT, (caller.name, _place(frame, caller.frame))
        )
        call = Call(name, module, frame, arguments=None if method else (positional, named))
        call.inputs = {
            f"{name}({index})": (item, self.flow.origins(raw_of(item))) for index, (item, _) in enumerate(tensors)
        }
        for (part, (tensor, origins)), (_, in_list) in zip(call.inputs.items(), tensors):
            self.flow.set_origins(raw_of(tensor), origins)
            self.note(part, Seen("input", None, caller.name, True, in_list), tensor, caller.inputs)
        self.calls.setdefault(name, call)
        self._stack.append(call)

    def _leave(self, frame: FrameType, result: Any) -> None:
        call = self._stack.pop()
        call.frame = None
        kind, path = type(call.module).__name__, self._model.paths[id(call.module)]
        positional, named = call.arguments or ([], {})
        dims = [self._dim_origins[id(item)] for item in (*positional, *named.values()) if id(item) in self._dim_origins]
        outputs = [(*item, self.flow.origins(raw_of(item[1]))) for item in tensors_in(result)]
        for tensor, origins in call.inputs.values():
            self.flow.set_origins(raw_of(tensor), origins)
        if not outputs:
            self.seen.setdefault(call.name, Seen(kind, path, sources=dict.fromkeys(call.inputs)))
        # The first comes last, so that it is the source where two share their storage.
        for index, (key, tensor, in_list, origins) in reversed(list(enumerate(outputs))):
            self.flow.set_origins(raw_of(tensor), origins)
            seen = Seen(kind, None, call.name, False, in_list) if index else Seen(kind, path)
            self.note(call.name + key * bool(index), seen, tensor, call.inputs or dims)
        # A result that is a view of an input leaves the rest of that input to its earlier origins.
        for tensor, origins in call.inputs.values():
            self.flow.set_origins(raw_of(tensor), origins | self.flow.origins(raw_of(tensor)))


def _methods(kind: type) -> Iterator[tuple[CodeType, str]]:
    """The code that a call of the module starts in, with the method's name unless that is `__call__` or `forward`."""
    for base in kind.__mro__:
        is_library = base.__module__.startswith("torch.") or base is frontend().Module
        for name, member in vars(base).items():
            is_call = name in ("__call__", "forward")
            if inspect.isfunction(member) and (is_call or not (is_library or name.startswith("_"))):
                code = getattr(inspect.unwrap(member), "__code__", None)
                if code and not code.co_flags & inspect.CO_GENERATOR:
                    yield code, "" if is_call else name


def arguments_of(frame: FrameType) -> tuple[list[Any], dict[str, Any]]:
    names, more, more_named, values = inspect.getargvalues(frame)
    count = frame.f_code.co_argcount
    positional = [*(values.get(name) for name in names[:count]), *(values.get(more or "") or ())]
    return positional or [None], {
        **{name: values.get(name) for name in names[count:]},
        **(values.get(more_named or "") or {}),
    }


def _place(frame: FrameType, caller: FrameType | None) -> Hashable:
    place = []
    outer = frame.f_back
    while outer is not None and outer.f_back is not None:
        place.append((id(outer.f_code), outer.f_lasti))
        outer = None if outer is caller else outer.f_back
    return tuple(place)


def tensors_in(value: Any, key: str = "", in_list: bool = False) -> Iterator[tuple[str, Any, bool]]:
    """Each with the way to it, and whether that leads through a list past its first item."""
    if is_tensor(value):
        yield key, value, in_list
    elif key.count("[") < 6 and not isinstance(value, (torch.nn.Module, frontend().Module, type)):
        if type(value).__name__ == "TensorDict":
            value = value.data
        elif dataclasses.is_dataclass(value):
            value = {item.name: getattr(value, item.name, None) for item in dataclasses.fields(value)}
        items = (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, (list, tuple)) else ()
        )
        for name, item in items:
            yield from tensors_in(item, f"{key}[{name}]", in_list or (isinstance(value, list) and name != 0))
