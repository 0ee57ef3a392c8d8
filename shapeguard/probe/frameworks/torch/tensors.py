"""What is kept of a tensor at the moment at which it passes, whether it has dim tags or not."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch

from ...numerics.fingerprint import placed
from .model import dtype_name


def is_tagged(value: Any) -> bool:
    return isinstance(value, sys.modules["returnn.tensor"].Tensor)


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (is_tagged(value) and value.dtype != "string")


def raw_of(tensor: Any) -> Any:
    return tensor.raw_tensor if is_tagged(tensor) else tensor


def array_of(raw: Any) -> Any:
    if not isinstance(raw, torch.Tensor) or raw.layout != torch.strided or raw.is_nested:
        return None
    return numpy.array((raw.float() if raw.dtype == torch.bfloat16 else raw).detach().resolve_conj().numpy())


@dataclass
class Taken:
    shape: tuple[int | None, ...]
    dtype: str
    array: Any
    dims: tuple[Any, ...] | None = None
    feature_axis: int | None = None
    sparse_dim: Any = None
    lengths: dict[int, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, tensor: Any, values: bool) -> Taken:
        raw = raw_of(tensor)
        array = array_of(raw) if values else None
        if not is_tagged(tensor):
            return cls((None,) * raw.dim() if raw.is_nested else tuple(raw.shape), dtype_name(raw), array)
        shape = tuple(raw.shape) if isinstance(raw, torch.Tensor) else tuple(dim.dimension for dim in tensor.dims)
        return cls(shape, str(tensor.dtype), array, tuple(tensor.dims), tensor.feature_dim_axis, tensor.sparse_dim)

    def read_lengths(self) -> None:
        """Call this after the step, as RETURNN computes some only when asked, and before the dims are reset."""
        dims = self.dims or ()
        for axis, dim in enumerate(dims):
            if dim.dimension is None and not dim.is_batch_dim() and self.array is not None:
                if dim.dyn_size_ext is None or dim.dyn_size_ext.raw_tensor is None:
                    with contextlib.suppress(Exception):
                        dim.complete_dyn_size()
                sizes = None if dim.dyn_size_ext is None else array_of(dim.dyn_size_ext.raw_tensor)
                if sizes is not None:
                    along = [dims.index(own) if own in dims else None for own in dim.dyn_size_ext.dims]
                    sizes = placed(sizes, along, self.array.shape)
                self.lengths[axis] = numpy.full([1] * len(dims), self.shape[axis]) if sizes is None else sizes
