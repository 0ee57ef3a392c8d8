"""Captures gradients with tapes: one around the whole step, and one around each call of a module."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

import tensorflow as tf
from tensorflow.python import pywrap_tfe

from ...modules.backward import Backward
from .tensors import key_of


class _Call(NamedTuple):
    tape: Any
    inputs: dict[str, Any]
    outputs: list[Any]


class TapeBackward(Backward):
    def __init__(self) -> None:
        super().__init__()
        self._outputs: dict[str, Any] = {}
        self._calls: list[_Call] = []

    def watch_output(self, name: str, raw: Any, caller: str) -> None:
        if requires_gradient(raw) and self._is_new(name, caller):
            self._outputs[name] = raw

    def edges_of(self, tensors: Mapping[str, Any]) -> _Call:
        names = {key_of(raw): name for name, raw in tensors.items() if requires_gradient(raw)}
        call = _Call(
            tf.GradientTape(watch_accessed_variables=False), {name: tensors[name] for name in names.values()}, []
        )
        call.tape.__enter__()
        call.tape.watch(list(call.inputs.values()))
        return call

    def watch_call(self, layer: str, caller: str, inputs: _Call, outputs: Mapping[str, Any]) -> None:
        inputs.tape.__exit__(None, None, None)
        given, returned = (set(map(key_of, side.values())) for side in (inputs.inputs, outputs))
        made = {
            key_of(raw): name for name, raw in outputs.items() if key_of(raw) not in given and requires_gradient(raw)
        }
        for name in made.values():
            self.watch_output(name, outputs[name], caller)
        wanted = {
            name: raw
            for name, raw in inputs.inputs.items()
            if key_of(raw) not in returned and self._is_new(name, layer)
        }
        if wanted:
            self._calls.append(_Call(inputs.tape, wanted, [outputs[name] for name in made.values()]))

    def run(self, tape: Any, inputs: list[Any], tensors: list[Any], gradients: list[Any]) -> dict[Any, Any]:
        """Run the backward pass on the step's tape, and return the gradient of each variable and input by its key."""
        leaves = [*tape.watched_variables(), *inputs]
        inner = (raw for call in self._calls for raw in call.outputs)
        sources = [*leaves, *self._outputs.values(), *inner]
        found = dict(zip(map(key_of, sources), map(_dense, tape.gradient(tensors, sources, gradients))))
        self.gradients.update({name: found[key_of(raw)] for name, raw in self._outputs.items()})
        for call in self._calls:
            reached = [raw for raw in call.outputs if found[key_of(raw)] is not None]
            if reached:
                passed_on = call.tape.gradient(reached, call.inputs, [found[key_of(raw)] for raw in reached])
                self.gradients.update({name: _dense(item) for name, item in passed_on.items()})
        return {key_of(raw): found[key_of(raw)] for raw in leaves}


def requires_gradient(raw: Any) -> bool:
    """Return whether a tensor depends on one that a running tape watches."""
    is_float = key_of(raw) is not None and (raw.dtype.is_floating or raw.dtype.is_complex)
    return is_float and bool(pywrap_tfe.TFE_Py_TapeSetShouldRecordBackprop([raw]))


def _dense(gradient: Any) -> Any:
    return None if gradient is None else tf.convert_to_tensor(gradient)
