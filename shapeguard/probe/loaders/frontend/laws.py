"""The laws that make sense for a module of the frontend: each call is made again, with other inputs."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable

import torch

from ... import failure
from ...frameworks.torch.calls import Call, Recorder, tensors_in
from ...frameworks.torch.flow import Flow
from ...frameworks.torch.model import frontend
from ...frameworks.torch.tensors import Taken, is_tagged
from ...numerics import fingerprint
from ...numerics.fingerprint import Padded
from ..returnn.trials import NotTried, Trial, violated

_INAPPLICABLE = {
    "beam": "a module's beam is a dim like any other",
    "batch": "a module's batch is a dim like any other",
    "out_type": "modules have no n_out or out_type",
}


def try_all(recorder: Recorder, values: bool) -> list[dict[str, Any]]:
    trials = []
    for name, call in recorder.calls.items():
        found = {law: Trial("not_tried", why) for law, why in _INAPPLICABLE.items()}
        for law in (declared_output, axis_order, unrelated_dims):
            try:
                found[law.__name__] = law(_Again(call, values))
            except NotTried as reason:
                found[law.__name__] = Trial("not_tried", str(reason))
        trials += [trial.record(name, type(call.module).__name__, law) for law, trial in found.items()]
    return trials


@dataclasses.dataclass
class _Result:
    given: str
    outputs: list[Any]
    dims: list[list[str]]
    """For each output, a text for each axis that is the same for the same dim in another result."""

    def __str__(self) -> str:
        return f"{self.given} gives {' and '.join(map(_shape, self.outputs))}"


class _Again:
    def __init__(self, call: Call, values: bool) -> None:
        self.values, self._call = values, call
        self.inputs = [tensor for tensor, _ in call.inputs.values()]
        if not call.arguments or not self.inputs or not all(map(is_tagged, self.inputs)):
            raise NotTried("it is no call of a module on tensors with dim tags")
        self._dims = [dim for tensor in self.inputs for dim in tensor.dims]
        control = self.run(lambda tensor: tensor)
        if isinstance(control, str) or not control.outputs:
            raise NotTried("it cannot be called a second time, or returns no tensor with dim tags")
        self.control = control

    def run(self, alter: Callable[[Any], Any]) -> _Result | str:
        """The text is that of a failure."""
        import tree

        given = []

        def altered(item: Any) -> Any:
            if not is_tagged(item):
                return item
            given.append(alter(item))
            self._dims += [dim for dim in given[-1].dims if dim not in self._dims]
            return given[-1]

        positional, named = tree.map_structure(altered, self._call.arguments)
        shapes = " and ".join(map(_shape, given))
        try:
            with Flow(), torch.no_grad():
                result = self._call.module(*positional, **named)
        except Exception as error:
            if failure.is_environmental(error):
                raise
            return f"{shapes} fails: {failure.summary(error, [])}"
        outputs = [tensor for _, tensor, _ in tensors_in(result) if is_tagged(tensor)]
        return _Result(shapes, outputs, [list(map(self.text, tensor.dims)) for tensor in outputs])

    def text(self, dim: Any) -> str:
        return f"dim {self._dims.index(dim)}" if dim in self._dims else str(dim.dimension)


def _shape(tensor: Any) -> str:
    sizes = ("B" if dim.is_batch_dim() else str(dim.dimension or "?") for dim in tensor.dims)
    return "[" + ", ".join("F=" * (axis == tensor.feature_dim_axis) + size for axis, size in enumerate(sizes)) + "]"


def declared_output(again: _Again) -> Trial:
    for tensor in again.control.outputs:
        taken = Taken.of(tensor, True)
        taken.read_lengths()
        fits = all(dim.dimension in (None, size) for dim, size in zip(tensor.dims, taken.shape))
        if not fits or any(
            sizes.size and sizes.max() > taken.array.shape[axis] for axis, sizes in taken.lengths.items()
        ):
            return violated(
                "its tensor does not fit its dims or their lengths",
                f"declared: {_shape(tensor)}",
                f"run: {list(taken.shape)}",
            )
    return Trial("holds")


def axis_order(again: _Again) -> Trial:
    control = again.control
    if all(len(tensor.dims) < 2 for tensor in again.inputs):
        raise NotTried("it has no input with two axes")
    results = [control]
    for reverse in (True, False):
        result = again.run(functools.partial(_permuted, reverse))
        if isinstance(result, str):
            return violated("it rejects its inputs in another order", str(control), result)
        if _facets(result, []) != _facets(control, []):
            return violated("its dims or roles depend on the order of its inputs' axes", str(control), str(result))
        results.append(result)
    return Trial("holds", numbers=[_numbers(result) for result in results] if again.values else [])


def _permuted(reverse: bool, tensor: Any) -> Any:
    axes = list(range(len(tensor.dims)))
    order = axes[::-1] if reverse else axes[1:] + axes[:1]
    moved = tensor.copy_transpose(order)
    moved.feature_dim_axis = None if tensor.feature_dim_axis is None else order.index(tensor.feature_dim_axis)
    return moved


def _facets(result: _Result, extra: list[str]) -> list[object]:
    return [
        (sorted(dims + extra), None if tensor.feature_dim_axis is None else dims[tensor.feature_dim_axis], tensor.dtype)
        for tensor, dims in zip(result.outputs, result.dims)
    ]


def _numbers(result: _Result) -> list[Any]:
    takens = [Taken.of(tensor, True) for tensor in result.outputs]
    for taken in takens:
        taken.read_lengths()
    tensors = [[Padded(taken.array, dims, taken.lengths)] for taken, dims in zip(takens, result.dims)]
    return [result.given, takens[0].dtype, fingerprint.of(tensors)]


def unrelated_dims(again: _Again) -> Trial:
    from returnn.tensor import Dim, Tensor

    control = again.control
    batch = next((dim for dim in control.outputs[0].dims if dim.is_batch_dim()), None)
    if batch is None or all(batch not in tensor.dims for tensor in again.inputs):
        raise NotTried("no batch dim passes through it")
    lengths = torch.full([int(batch.get_dim_value())], 2, dtype=torch.int32)
    dynamic = Dim(Tensor("further", dims=[batch], dtype="int32", raw_tensor=lengths))
    for kind, further in (("static", Dim(2, name="further")), ("dynamic", dynamic)):
        result = again.run(functools.partial(_extended, batch, further))
        if isinstance(result, str):
            return violated(f"it rejects a further {kind} dim", str(control), result)
        if sorted(result.dims[0]) != sorted([*control.dims[0], again.text(further)]):
            return violated(f"a further {kind} dim does not pass through it", str(control), str(result))
    return Trial("holds")


def _extended(batch: Any, dim: Any, tensor: Any) -> Any:
    if batch not in tensor.dims:
        return tensor
    wider = frontend().expand_dim(tensor, dim)
    wider.feature_dim = tensor.feature_dim
    return wider
