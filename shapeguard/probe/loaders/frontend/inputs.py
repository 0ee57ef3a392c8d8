"""Makes the arrays of a batch for a config's extern data, and gives their dims the sizes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy
import torch
from returnn.tensor import Tensor, TensorDict, batch_dim

from ... import failure
from ...numerics import batches, fingerprint
from ...numerics.batches import Batch
from ...numerics.given import InputSpec
from ...protocol.snapshot import BATCH, Shape


class Input(NamedTuple):
    array: Any
    lengths: dict[int, Any]
    """The length of each sequence along each dynamic axis."""


def templates(config: Any, key: str) -> Any:
    found = TensorDict()
    found.update(config.typed_value(key) or {}, auto_convert=True)
    return found


def label_keys(extern: Any) -> list[str]:
    """Return the keys of the inputs that hold integers along a time dim which the main input does not have."""
    timed = {key: extern.data[key] for key in _in_order(extern) if _dynamic_axes(extern.data[key])}
    main = next((data for data in timed.values() if data.dtype.startswith("float")), timed.get("data"))
    main = next(iter(timed.values()), None) if main is None else main
    is_own = {
        key: data.dims[_dynamic_axes(data)[0]] not in main.dims for key, data in timed.items() if main is not None
    }
    return [key for key, data in timed.items() if "int" in data.dtype and is_own[key]]


def specs(extern: Any, trains: bool) -> dict[str, InputSpec]:
    def spec(key: str, data: Any) -> InputSpec:
        shape = Shape(tuple(BATCH if dim.is_batch_dim() else dim.dimension for dim in data.dims))
        is_read = getattr(data, "available_for_inference", True) and (key == "data" or "float" in data.dtype)
        return InputSpec(shape, data.dtype, data.dim if data.sparse else None, trains or is_read)

    return {key: spec(key, data) for key, data in extern.data.items() if key != "seq_tag"}


def make(extern: Any, batch: Batch) -> dict[str, Input]:
    """Return the arrays. Of the inputs that share a dim, the first decides its lengths."""
    sizes: dict[Any, Any] = {}
    inputs = {}
    for key in sorted(_in_order(extern), key=lambda key: not batch.holds(key)):
        data, dynamic = extern.data[key], _dynamic_axes(extern.data[key])
        for axis, wanted in zip(dynamic, batch.lengths(key, len(dynamic), _is_audio(data))):
            sizes.setdefault(data.dims[axis], wanted)
        lengths = {axis: sizes[data.dims[axis]] for axis in dynamic}
        shape = [
            int(lengths[axis].max()) if axis in lengths else dim.dimension or len(batch.frames)
            for axis, dim in enumerate(data.dims)
        ]
        batch_axis = next((axis for axis, dim in enumerate(data.dims) if dim.is_batch_dim()), None)
        per_sequence = [axis for axis in dynamic if batch_axis is not None and _varies(data.dims[axis])]
        masks = {axis: fingerprint.along(lengths[axis], batch_axis or 0, len(shape)) for axis in per_sequence}
        array = batch.data(f"data:{key}", shape, data.dtype, data.dim if data.sparse else None, masks, batch_axis)
        inputs[key] = Input(array.astype(str) if data.dtype == "string" else array, lengths)
    return inputs


def as_raw(data: Any, array: Any) -> Any:
    return array if data.dtype == "string" else torch.tensor(array, dtype=getattr(torch, data.dtype))


def sequence_tags(batch: Batch) -> Any:
    return numpy.array([f"seq-{index}" for index in range(len(batch.frames))])


def set_sizes(data: Any, given: Input, batch: Batch) -> None:
    """Give those of a tensor's dims their sizes that have none."""
    own_batch = next((dim for dim in data.dims if dim.is_batch_dim()), batch_dim)
    for dim in (own_batch, batch_dim):
        _set_size(dim, len(batch.frames), [])
    for axis, lengths in given.lengths.items():
        dim = data.dims[axis]
        if dim.dyn_size_ext is None or dim.dyn_size_ext.raw_tensor is None:
            _set_size(dim, lengths, [own_batch])


def check(extern: Any) -> None:
    if not extern.data:
        raise failure.ProbeError("the config defines no extern_data")
    for key, data in extern.data.items():
        if any((dim.dimension or 0) < 0 for dim in (*data.dims, data.sparse_dim) if dim is not None):
            raise failure.ProbeError(f"extern data {key!r} has a negative size")


def _set_size(dim: Any, sizes: Any, along: list[Any]) -> None:
    if dim.dyn_size_ext is None:
        dim.dyn_size_ext = Tensor(dim.name or "size", dims=along, dtype="int32")
    sizes = sizes if dim.dyn_size_ext.dims else numpy.max(sizes)
    dim.dyn_size_ext.raw_tensor = torch.tensor(sizes, dtype=getattr(torch, dim.dyn_size_ext.dtype))


def _varies(dim: Any) -> bool:
    return dim.dyn_size_ext is None or bool(dim.dyn_size_ext.dims)


def _dynamic_axes(data: Any) -> list[int]:
    return [axis for axis, dim in enumerate(data.dims) if dim.dimension is None and not dim.is_batch_dim()]


def _is_audio(data: Any) -> bool:
    return batches.is_audio(data.dtype, [dim.dimension for dim in data.dims if dim.dimension is not None])


def _in_order(extern: Any) -> list[str]:
    return sorted(extern.data, key=lambda key: (not _is_audio(extern.data[key]), key))
