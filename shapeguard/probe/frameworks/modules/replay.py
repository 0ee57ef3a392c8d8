"""Runs the passes of an inspection, in which each module gets the inputs that it had at the old revision."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any, Iterable, Mapping, Sequence

import numpy

from ...numerics import fingerprint
from ...numerics.fingerprint import Padded
from ...numerics.inspector import Inspector
from ...numerics.passes import Pass
from ...protocol.inspection import Findings
from ...protocol.snapshot import Layer
from . import layers
from .functions import FunctionTrace
from .model import Model
from .passes import Passes


class Replay:
    def __init__(self, passes: Passes, inspector: Inspector) -> None:
        self._passes, self._model, self.inspector = passes, passes.model, inspector
        self._trace = FunctionTrace(passes.model.adapter, inspector.inspection.traced_layers)

    def run(self, item: Pass, found: Sequence[Layer]) -> None:
        """Run a pass. The first job writes its tensors, and the second compares them."""
        inspector, self._trace.batch = self.inspector, item.name
        if inspector.is_reference:
            inspector.save(item.name, self._tensors(item, found, _Substitutes({}, self._model, self._trace)))
            return
        dims = fingerprint.dynamic_dims(found)
        old = inspector.load(item.name, {layer.name: fingerprint.axis_keys(layer, dims) for layer in found})
        if item.name == inspector.inspection.output_pass:
            untouched = _Substitutes({}, self._model, FunctionTrace(self._model.adapter, ()))
            inspector.compare_outputs(old, self._tensors(item, found, untouched), found)
        for run, spared in enumerate(((), *inspector.inspection.spared_layers)):
            given = {name: old[name] for name in old.keys() - spared}
            substitutes = _Substitutes(
                given, self._model, FunctionTrace(self._model.adapter, ()) if run else self._trace
            )
            for name, steps in self._tensors(item, found, substitutes).items():
                inspector.compare(item.name, name, old.get(name, ()), steps, name not in substitutes.refused, run)

    def _tensors(self, item: Pass, found: Sequence[Layer], substitutes: _Substitutes) -> dict[str, list[Padded]]:
        with self._model.seeded_for(item.batch):
            observed = self._passes.record(item._replace(backward=False), values=True, listener=substitutes)
            self._model.restore()
        return (
            {}
            if observed.failed
            else {layer.name: steps for layer, steps in layers.each_padded(found, observed.recorder)}
        )

    def findings(self) -> Findings:
        functions = {layer: list(each) for layer, each in self._trace.functions.items()}
        return replace(self.inspector.findings(), calls=tuple(self._trace.calls), functions=functions)


class _Substitutes:
    """A `Listener` that overwrites the tensors that go into a module and come out of it with the old ones."""

    def __init__(self, old: Mapping[str, Sequence[Any]], model: Model, trace: FunctionTrace) -> None:
        self.called, self.returned = trace.called, trace.returned
        self.refused: set[str] = set()
        """The layers whose readers have not got the old tensor in every step."""
        self._old, self._adapter = old, model.adapter
        self._variables = self._storages(variable.raw for _, _, variable in model.variables)
        self._steps: Counter[str] = Counter()
        self._calls: list[tuple[set[Any], list[tuple[Any, Any, Any]]]] = []
        """For each running call, the storages of its inputs, and what `_overwrite` has returned for them."""

    def entered(self, inputs: Mapping[str, Any]) -> None:
        self._calls.append((self._storages(inputs.values()), self._overwrite(inputs, self._variables)))

    def left(self, results: Mapping[str, Any]) -> None:
        inputs, overwritten = self._calls.pop()
        # The caller may read its own tensor again.
        for raw, own, old in reversed(overwritten):
            if self._adapter.storage_of(raw) not in self._storages(results.values()) and self._holds(raw, old):
                self._adapter.overwrite(raw, own)
        self._overwrite(results, self._variables | inputs)

    def _overwrite(self, tensors: Mapping[str, Any], protected: set[Any]) -> list[tuple[Any, Any, Any]]:
        """Return each tensor that was overwritten, with its own values and the old ones."""
        wanted, overwritten = {}, []
        for name, raw in tensors.items():
            steps, step = self._old.get(name, ()), self._steps[name]
            self._steps[name] += 1
            array = self._adapter.array_of(raw) if step < len(steps) else None
            if array is not None and array.shape == steps[step].shape:
                wanted[name] = raw, self._adapter.array_of(self._adapter.tensor_like(raw, steps[step]))
        for raw, old in wanted.values():
            if not (self._holds(raw, old) or self._adapter.storage_of(raw) in protected):
                overwritten.append((raw, self._adapter.array_of(raw).copy(), old))
                self._adapter.overwrite(raw, old)
        # Two of them may be one tensor now, and have been two before.
        self.refused.update(name for name in tensors if name not in wanted or not self._holds(*wanted[name]))
        return overwritten

    def _storages(self, tensors: Iterable[Any]) -> set[Any]:
        return set(map(self._adapter.storage_of, tensors))

    def _holds(self, raw: Any, array: Any) -> bool:
        return bool(numpy.array_equal(self._adapter.array_of(raw), array, equal_nan=True))
