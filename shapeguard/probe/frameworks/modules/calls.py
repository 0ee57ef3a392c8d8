"""Records the calls of a model's modules through `sys.setprofile`, which touches neither them nor their classes.

A layer is a module at one call site. The calls that a loop makes from one site are the steps of one layer.
"""

from __future__ import annotations

import inspect
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, Callable, Collection, Hashable, Iterable, Mapping, Protocol, Sequence

from ...numerics import fingerprint
from ...numerics.passes import Pass
from ...protocol.snapshot import Layer
from .adapter import CapturedTensor
from .flow import FLOATS, Origins
from .model import ROOT, Model

_MOST_STEPS = 200


@dataclass
class TensorRecord:
    """One tensor that goes into a layer or comes out of it, at each step."""

    layer_class: str
    module_class: type | None = None
    path: str | None = None
    """The module's path, if this is its first result."""
    part_of: str | None = None
    is_input: bool = False
    caller: str | None = None
    """For a result, the layer or the step that has called the module."""
    in_list: bool = False
    """Whether it lies in a list, past the first item."""
    sources: Origins = 0
    bit: Origins = 0
    """The origin that stands for this tensor."""
    is_computed: bool = False
    """Whether it is computed from variables or from floats of the inputs."""
    count: int = 0
    """How many steps it has had, of which not all are kept."""
    steps: list[CapturedTensor] = field(default_factory=list)


@dataclass
class Call:
    name: str
    module: Any
    frame: FrameType | None
    inputs: dict[str, tuple[Any, Origins]] = field(default_factory=dict)
    """Each tensor among the arguments, with the origins that it has in the caller."""
    arguments: tuple[list[Any], dict[str, Any]] | None = None
    edges: Any = None
    """In a pass with gradients, the inputs as `Backward` knows them."""


class LayerNames:
    """Names a module's second call site `path#2`, and so on. All passes of a case share one instance."""

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        self._counts: Counter[str] = Counter()

    def of(self, base: str, site: Hashable) -> str:
        if (base, site) not in self._names:
            self._counts[base] += 1
            self._names[base, site] = f"{base}#{self._counts[base]}" if self._counts[base] > 1 else base
        return self._names[base, site]


class Listener(Protocol):
    """Is told of the raw tensors of each call of a module once they are recorded, and of each call of a function."""

    def entered(self, inputs: Mapping[str, Any]) -> None: ...

    def left(self, results: Mapping[str, Any]) -> None: ...

    def called(self, frame: FrameType, layer: str, operations: int) -> None: ...

    def returned(self, frame: FrameType, result: Any, operations: int) -> None: ...


class Recorder:
    """Records one pass of a step."""

    def __init__(
        self,
        model: Model,
        names: LayerNames,
        step: str,
        item: Pass,
        *,
        values: bool,
        follows: bool,
        layers: Sequence[Layer],
        listener: Listener | None,
    ) -> None:
        """With `follows`, records get their sources and calls are kept. Tensors of known `layers` are thinned."""
        self.records: dict[str, TensorRecord] = {}
        """In the order in which they were first computed."""
        self.calls: dict[str, Call] = {}
        self.flow = model.adapter.flow(
            item.draws, lambda: self._stack[-1].name if values and self._stack[0].frame else None, follows
        )
        self.backward = model.adapter.backward() if item.backward else None
        self._layers = {layer.name: layer for layer in layers}
        self._model, self.adapter, self._names, self._values = model, model.adapter, names, values
        classes = {type(module) for _, module in model.modules}
        methods = [method for item in classes for method in self.adapter.entry_points(item)]
        self._methods = {id(function.__code__): name for function, name in methods}
        self._namespaces = {function.__globals__.get("__name__") for function, _ in methods}
        self._stack = [Call(step, None, None)]
        self._dim_origins: dict[int, str] = {}
        self._listener, self._busy = listener, False

    def watch(self, function: Callable[[], Any]) -> Any:
        """Call the step. `flow` has to be active."""
        self._stack[0].frame = sys._getframe()
        with self.flow.draws.in_python():
            sys.setprofile(self._event_with_listener if self._listener else self._event)
            try:
                return function()
            finally:
                sys.setprofile(None)
                self._stack[0].frame = None

    def add_inputs(self, inputs: dict[str, Any]) -> None:
        variables = [item.raw for _, _, item in self._model.variables if not item.is_state]
        for raw in (*variables, *map(self.adapter.raw, inputs.values())) if self.flow.follows else ():
            self.flow.set_origins(raw, FLOATS if self.adapter.is_float(raw) else 0)
        for key, tensor in inputs.items():
            self._add(f"data:{key}", TensorRecord("extern_data"), tensor)

    def add_results(self, results: dict[str, Any]) -> None:
        for name, tensor in sorted(results.items()):
            self._add(name, TensorRecord(name.partition(":")[0]), tensor)
            if self.backward:
                self.backward.watch_output(name, self.adapter.raw(tensor), name)
        # The backward pass follows, whose operations are no layer's sources.
        self.flow.follows = False

    def fold_lists(self, calls: Collection[str]) -> None:
        """Make the later items of the lists that these calls return the steps of one record, `CALL[...]`."""
        for name, item in list(self.records.items()):
            if item.in_list and not item.is_input and item.part_of in calls:
                del self.records[name]
                record = self.records.setdefault(f"{item.part_of}[...]", replace(item, in_list=False, bit=0, steps=[]))
                record.steps += item.steps
                record.sources |= item.sources

    def read_lengths(self) -> None:
        for record in self.records.values():
            for captured in record.steps:
                self.adapter.read_lengths(captured)

    def _add(self, name: str, record: TensorRecord, tensor: Any, default_sources: Iterable[str] = ()) -> None:
        """Record a tensor. From here on, whatever is computed from it has `name` as a source."""
        record, origins = self._record(name, record), self._origins(tensor)
        record.sources |= origins & ~FLOATS or self._bits(default_sources)
        record.is_computed |= bool(origins & FLOATS)
        is_kept = fingerprint.is_sampled_step(record.count) if self._layers else record.count < _MOST_STEPS
        if not record.steps or (self._values and is_kept):
            captured = self.adapter.capture(tensor, self._values)
            if captured.array is not None:
                layer = self._layers.get(name)
                captured.array = (fingerprint.thinned(captured.array, layer) if layer else captured.array).copy()
            record.steps.append(captured)
            for dim in captured.dims or ():
                self._dim_origins.setdefault(id(dim), name)
        record.count += 1
        self._set_origins(tensor, origins & FLOATS | record.bit)

    def _record(self, name: str, new: TensorRecord) -> TensorRecord:
        if name not in self.records:
            self.records[name] = new
            new.bit = 1 << len(self.records) if self.flow.follows else 0
        return self.records[name]

    def _bits(self, names: Iterable[str]) -> Origins:
        return sum({self.records[name].bit for name in names})

    def _origins(self, tensor: Any) -> Origins:
        return self.flow.origins(self.adapter.raw(tensor))

    def _set_origins(self, tensor: Any, origins: Origins) -> None:
        self.flow.set_origins(self.adapter.raw(tensor), origins)

    def _event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call":
            # The name rules out most calls, and is far cheaper: `id` and `f_code` each raise an audit event.
            if frame.f_globals.get("__name__") in self._namespaces and id(frame.f_code) in self._methods:
                self._handle(self._enter, frame)
        elif event == "return" and frame is self._stack[-1].frame:
            self._handle(self._leave, frame, result)

    def _event_with_listener(self, frame: FrameType, event: str, result: Any) -> None:
        assert self._listener
        if event == "return":
            self._handle(self._listener.returned, frame, result, self.flow.count)
        self._event(frame, event, result)
        if event == "call":
            self._handle(self._listener.called, frame, self._stack[-1].name, self.flow.count)

    def _handle(self, handler: Callable[..., None], *args: Any) -> None:
        if self._busy:
            return
        self._busy = True
        try:
            handler(*args)
        except Exception as error:
            self.flow.own_error = error
        self._busy = False

    def _enter(self, frame: FrameType) -> None:
        (module, *positional), named = arguments_of(frame)
        path, caller = self._model.paths.get(id(module)), self._stack[-1]
        # A module that calls itself does so through `super()`, its `forward` or a helper.
        if path is None or caller.module is module:
            return
        method = self._methods[id(frame.f_code)]
        declared = _parameters(module) if not method and self._model.format > 1 else []
        keys = [*(key for key in declared if key in named), *sorted(named.keys() - set(declared))]
        tensors = list(self.adapter.tensors_in((*positional, *(named[key] for key in keys))))
        if method and not tensors:
            return
        base = ".".join(filter(None, (path, method))) or ROOT
        name = self._names.of(base, (caller.name, _call_site(frame, caller.frame)))
        call = Call(name, module, frame, arguments=None if method else (positional, named))
        call.inputs = {f"{name}({index})": (item[1], self._origins(item[1])) for index, item in enumerate(tensors)}
        for (part, (tensor, origins)), (_, _, in_list) in zip(call.inputs.items(), tensors):
            self._set_origins(tensor, origins)
            record = TensorRecord("input", part_of=caller.name, is_input=True, in_list=in_list)
            self._add(part, record, tensor, caller.inputs)
        raws = {part: self.adapter.raw(tensor) for part, (tensor, _) in call.inputs.items()}
        if self.backward:
            call.edges = self.backward.edges_of(raws)
        if self._listener:
            self._listener.entered(raws)
        if self.flow.follows:
            self.calls.setdefault(name, call)
        self._stack.append(call)

    def _leave(self, frame: FrameType, result: Any) -> None:
        call = self._stack.pop()
        call.frame = None
        module_class, caller = type(call.module), self._stack[-1].name
        first = TensorRecord(module_class.__name__, module_class, self._model.paths[id(call.module)], caller=caller)
        positional, named = call.arguments or ([], {})
        dims = [self._dim_origins[id(item)] for item in (*positional, *named.values()) if id(item) in self._dim_origins]
        outputs = [(*item, self._origins(item[1])) for item in self.adapter.tensors_in(result)]
        for tensor, origins in call.inputs.values():
            self._set_origins(tensor, origins)
        names = [call.name + key for key, *_ in outputs]
        if outputs and self.adapter.has_first_result(result):
            names[0] = call.name
        else:
            first.sources = self._bits(call.inputs)
            self._record(call.name, first)
        # The first result is added last, so that it is the source where two share their storage.
        for name, (_, tensor, in_list, origins) in reversed(list(zip(names, outputs))):
            self._set_origins(tensor, origins)
            part = TensorRecord(first.layer_class, part_of=call.name, caller=caller, in_list=in_list)
            self._add(name, first if name == call.name else part, tensor, call.inputs or dims)
        raws = {name: self.adapter.raw(tensor) for name, (_, tensor, *_) in zip(names, outputs)}
        if self.backward:
            self.backward.watch_call(call.name, caller, call.edges, raws)
        if self._listener:
            self._listener.left(raws)
        # If a result is a view of an input, the rest of that input keeps its earlier origins.
        for tensor, origins in call.inputs.values():
            self._set_origins(tensor, origins | self._origins(tensor))


def arguments_of(frame: FrameType) -> tuple[list[Any], dict[str, Any]]:
    """Return a frame's positional arguments, of which there is at least one, and its keyword arguments."""
    names, more, more_named, values = inspect.getargvalues(frame)
    count = frame.f_code.co_argcount
    positional = [*(values.get(name) for name in names[:count]), *(values.get(more or "") or ())]
    named = {name: values.get(name) for name in names[count:]}
    return positional or [None], {**named, **(values.get(more_named or "") or {})}


def _parameters(module: Any) -> list[str]:
    """Return the names of the arguments that a module's `forward` declares. Its `__call__` takes any."""
    code = getattr(inspect.unwrap(getattr(type(module), "forward", print)), "__code__", None)
    return list(code.co_varnames[: code.co_argcount]) if code else []


def _call_site(frame: FrameType, caller: FrameType | None) -> Hashable:
    site = []
    outer = frame.f_back
    while outer is not None and outer.f_back is not None:
        site.append((id(outer.f_code), outer.f_lasti))
        outer = None if outer is caller else outer.f_back
    return tuple(site)
