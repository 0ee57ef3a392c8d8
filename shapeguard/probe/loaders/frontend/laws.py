"""Tries the laws that apply to a module of the frontend, by repeating each of its calls on altered inputs."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable

import returnn.frontend as rf
import torch
from returnn.tensor import Dim, Tensor

from ... import failure
from ...frameworks.modules.adapter import Adapter, CapturedTensor
from ...frameworks.modules.calls import Call, Recorder
from ...frameworks.torch.draws import TorchDraws
from ...frameworks.torch.flow import TorchFlow
from ...numerics import fingerprint
from ...numerics.fingerprint import Padded
from ...protocol.messages import Trial, VariantValues
from ...protocol.snapshot import BATCH, Shape
from ..returnn.trials import NotTried, attempt, violated

_INAPPLICABLE = {
    "beam": "a module's beam is a dim like any other",
    "batch": "a module's batch is a dim like any other",
    "out_type": "modules have no n_out or out_type",
}


def try_all(adapter: Adapter, values: bool, recorder: Recorder) -> list[Trial]:
    trials = []
    for name, call in recorder.calls.items():
        found = {law: Trial("not_tried", why) for law, why in _INAPPLICABLE.items()}
        for law in (declared_output, axis_order, unrelated_dims):
            found[law.__name__] = attempt(lambda law, call: law(_RepeatedCall(adapter, call, values)), law, call)
        layer_class = type(call.module).__name__
        trials += [dataclasses.replace(found[law], layer=name, layer_class=layer_class, law=law) for law in found]
    return trials


@dataclasses.dataclass
class _Result:
    given: str
    outputs: list[Any]
    dims: list[list[str]]
    """For each output, a key for each axis that is the same for the same dim in another result."""

    def __str__(self) -> str:
        return f"{self.given} gives {' and '.join(map(_shape, self.outputs))}"


class _RepeatedCall:
    """Repeats one call of a module. `control` is the result on the unaltered inputs."""

    def __init__(self, adapter: Adapter, call: Call, values: bool) -> None:
        self.values, self._adapter, self._call = values, adapter, call
        self.inputs = [tensor for tensor, _ in call.inputs.values()]
        if not call.arguments or not self.inputs or not all(isinstance(item, Tensor) for item in self.inputs):
            raise NotTried("it is not a call of a module on tensors with dim tags")
        self._dims = [dim for tensor in self.inputs for dim in tensor.dims]
        control = self.run(lambda tensor: tensor)
        if isinstance(control, str) or not control.outputs:
            raise NotTried("it cannot be called a second time, or returns no tensor with dim tags")
        self.control = control

    def run(self, alter: Callable[[Any], Any]) -> _Result | str:
        """Call the module on altered inputs. Return the result, or a text that describes the failure."""
        import tree

        given = []

        def altered(item: Any) -> Any:
            if not isinstance(item, Tensor):
                return item
            given.append(alter(item))
            self._dims += [dim for dim in given[-1].dims if dim not in self._dims]
            return given[-1]

        positional, named = tree.map_structure(altered, self._call.arguments)
        shapes = " and ".join(map(_shape, given))
        try:
            with TorchFlow(TorchDraws()), torch.no_grad():
                result = self._call.module(*positional, **named)
        except Exception as error:
            if failure.is_environmental(error):
                raise
            return f"{shapes} fails: {failure.summary(error)}"
        outputs = [tensor for _, tensor, _ in self._adapter.tensors_in(result) if isinstance(tensor, Tensor)]
        return _Result(shapes, outputs, [list(map(self.key, tensor.dims)) for tensor in outputs])

    def key(self, dim: Any) -> str:
        return f"dim {self._dims.index(dim)}" if dim in self._dims else str(dim.dimension)

    def capture(self, tensor: Any) -> CapturedTensor:
        captured = self._adapter.capture(tensor, True)
        self._adapter.read_lengths(captured)
        return captured

    def fingerprint(self, result: _Result) -> VariantValues:
        captured = list(map(self.capture, result.outputs))
        tensors = [[Padded(item.array, dims, item.lengths)] for item, dims in zip(captured, result.dims)]
        return VariantValues(result.given, captured[0].dtype, fingerprint.of(tensors))


def _shape(tensor: Any) -> str:
    sizes = tuple(BATCH if dim.is_batch_dim() else dim.dimension for dim in tensor.dims)
    return str(Shape(sizes, feature_axis=tensor.feature_dim_axis))


def declared_output(call: _RepeatedCall) -> Trial:
    for tensor in call.control.outputs:
        real = call.capture(tensor)
        fits = all(dim.dimension in (None, size) for dim, size in zip(tensor.dims, real.shape))
        if not fits or any(sizes.size and sizes.max() > real.array.shape[axis] for axis, sizes in real.lengths.items()):
            message = "its tensor does not fit its dims or their lengths"
            return violated(message, f"declared: {_shape(tensor)}", f"run: {list(real.shape)}")
    return Trial("holds")


def axis_order(call: _RepeatedCall) -> Trial:
    control = call.control
    if all(len(tensor.dims) < 2 for tensor in call.inputs):
        raise NotTried("it has no input with two axes")
    results = [control]
    for reverse in (True, False):
        result = call.run(functools.partial(_permuted, reverse))
        if isinstance(result, str):
            return violated("it rejects its inputs in another order", str(control), result)
        if _facets(result) != _facets(control):
            return violated("its dims or roles depend on the order of its inputs' axes", str(control), str(result))
        results.append(result)
    return Trial("holds", variants=tuple(map(call.fingerprint, results)) if call.values else ())


def _permuted(reverse: bool, tensor: Any) -> Any:
    axes = list(range(len(tensor.dims)))
    order = axes[::-1] if reverse else axes[1:] + axes[:1]
    moved = tensor.copy_transpose(order)
    moved.feature_dim_axis = None if tensor.feature_dim_axis is None else order.index(tensor.feature_dim_axis)
    return moved


def _facets(result: _Result) -> list[object]:
    return [
        (sorted(dims), None if tensor.feature_dim_axis is None else dims[tensor.feature_dim_axis], tensor.dtype)
        for tensor, dims in zip(result.outputs, result.dims)
    ]


def unrelated_dims(call: _RepeatedCall) -> Trial:
    control = call.control
    batch = next((dim for dim in control.outputs[0].dims if dim.is_batch_dim()), None)
    if batch is None or all(batch not in tensor.dims for tensor in call.inputs):
        raise NotTried("no batch dim passes through it")
    lengths = torch.full([int(batch.get_dim_value())], 2, dtype=torch.int32)
    dynamic = Dim(Tensor("further", dims=[batch], dtype="int32", raw_tensor=lengths))
    for kind, further in (("static", Dim(2, name="further")), ("dynamic", dynamic)):
        result = call.run(functools.partial(_extended, batch, further))
        if isinstance(result, str):
            return violated(f"it rejects a further {kind} dim", str(control), result)
        if sorted(result.dims[0]) != sorted([*control.dims[0], call.key(further)]):
            return violated(f"a further {kind} dim does not pass through it", str(control), str(result))
    return Trial("holds")


def _extended(batch: Any, dim: Any, tensor: Any) -> Any:
    if batch not in tensor.dims:
        return tensor
    wider = rf.expand_dim(tensor, dim)
    wider.feature_dim = tensor.feature_dim
    return wider
