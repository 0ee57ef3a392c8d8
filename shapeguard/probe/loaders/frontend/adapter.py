"""Teaches the PyTorch observer to read the frontend's modules, and its tensors with their dim tags."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Iterator

import numpy
import returnn.frontend as rf
import torch
from returnn.tensor import Dim, Tensor

from ...frameworks.modules.adapter import CapturedTensor, DimInfo, ModuleVariable
from ...frameworks.torch.adapter import TorchAdapter
from ...frameworks.torch.tensors import array_of
from ...numerics.fingerprint import placed
from ..returnn import eras


class FrontendAdapter(TorchAdapter):
    module_classes = torch.nn.Module, rf.Module

    def variables(self, module: Any) -> Iterator[ModuleVariable]:
        if isinstance(module, torch.nn.Module):
            yield from super().variables(module)
            return
        for name, item in vars(module).items():
            if isinstance(item, rf.Parameter):
                is_product = len(item.dims) == 2 and item.dims[0] == getattr(module, "in_dim", None)
                yield ModuleVariable(
                    name, item.raw_tensor, bool(item.auxiliary), item.raw_tensor.requires_grad, is_product
                )
            elif isinstance(item, torch.Tensor):
                # Only the engine knows whether it saves these.
                yield ModuleVariable(
                    name, item, not isinstance(item, torch.nn.Parameter), item.requires_grad, is_saved=False
                )

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) or (isinstance(value, Tensor) and value.dtype != "string")

    def raw(self, tensor: Any) -> Any:
        if not isinstance(tensor, Tensor):
            return tensor
        return self.raw(tensor.raw_tensor.inner) if _is_packed(tensor) else tensor.raw_tensor

    def capture(self, tensor: Any, values: bool) -> CapturedTensor:
        if not isinstance(tensor, Tensor):
            return super().capture(tensor, values)
        raw, dims = tensor.raw_tensor, tuple(tensor.dims)
        if _is_packed(tensor):
            with torch.no_grad():
                raw = sys.modules[type(raw).__module__].unpack(tensor).copy_transpose(dims).raw_tensor
        shape = tuple(raw.shape) if isinstance(raw, torch.Tensor) else tuple(dim.dimension for dim in dims)
        array = array_of(raw, copy=False) if values else None
        return CapturedTensor(shape, str(tensor.dtype), array, dims, tensor.feature_dim_axis, tensor.sparse_dim)

    def read_lengths(self, captured: CapturedTensor) -> None:
        dims = captured.dims or ()
        for axis, dim in enumerate(dims):
            if dim.dimension is None and not dim.is_batch_dim() and captured.array is not None:
                # RETURNN computes some lengths only when it is asked for them.
                if dim.dyn_size_ext is None or dim.dyn_size_ext.raw_tensor is None:
                    with contextlib.suppress(Exception):
                        dim.complete_dyn_size()
                sizes = None if dim.dyn_size_ext is None else array_of(dim.dyn_size_ext.raw_tensor)
                if sizes is not None:
                    along = [dims.index(own) if own in dims else None for own in dim.dyn_size_ext.dims]
                    sizes = placed(sizes, along, captured.array.shape)
                captured.lengths[axis] = numpy.full([1] * len(dims), captured.shape[axis]) if sizes is None else sizes

    def lengths_in(self, arguments: list[Any]) -> Iterator[tuple[int, ...]]:
        tags = [item for value in arguments for item in (value if isinstance(value, (list, tuple)) else [value])]
        tags += [dim for _, item, _ in self.tensors_in(arguments) if isinstance(item, Tensor) for dim in item.dims]
        for dim in tags:
            if isinstance(dim, Dim) and dim.dimension is None and not dim.is_batch_dim():
                sizes = None if dim.dyn_size_ext is None else array_of(dim.dyn_size_ext.raw_tensor, copy=False)
                yield () if sizes is None else tuple(sizes.ravel().tolist())

    def describe_dim(self, tag: Any) -> DimInfo:
        return DimInfo(eras.dim_key(tag), tag.dimension, tag.is_batch_dim())

    def contents(self, value: Any) -> Any:
        if isinstance(value, (Dim, Tensor)):
            return None
        return value.data if type(value).__name__ == "TensorDict" else super().contents(value)


def _is_packed(tensor: Any) -> bool:
    """Return whether the tensor holds its sequences one after another, as under the setting `packed_tensors`."""
    return type(tensor.raw_tensor).__name__ == "PackedRawTensor"
