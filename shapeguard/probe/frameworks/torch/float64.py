"""Computes in float64 what a model computes in float32, without the model noticing.

Each operation runs a second time, on float64 copies of its tensors. The model gets the results rounded to float32, and
the next operation gets them in full. So rounding does not pile up, and every check of a dtype still holds.
"""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch.utils._pytree import tree_map

from .draws import operation_name
from .flow import Dispatched, tensors_among
from .tensors import storage_of


class Float64(Dispatched):
    def __init__(self) -> None:
        super().__init__()
        # Its kernels, such as that of the LSTM, have no float64.
        torch.backends.mkldnn.enabled = False
        self._precise: dict[Any, Any] = {}
        """A float64 tensor for each storage that an operation has written."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not _can_run_twice(operation, args):
            return operation(*args, **kwargs)
        wide_args, wide_kwargs = tree_map(self._widened, (args, kwargs))
        result, default = operation(*args, **kwargs), torch.get_default_dtype()
        if any(map(_is_float32, tensors_among([args, result]))):
            torch.set_default_dtype(torch.float64)
            # An operation that has no kernel for these types keeps its result.
            with contextlib.suppress(RuntimeError):
                precise = operation(*wide_args, **wide_kwargs)
                for raw, wide in zip(tensors_among([result]), tensors_among([precise])):
                    self._write(raw, wide)
            torch.set_default_dtype(default)
        return result

    def _widened(self, value: Any) -> Any:
        if not _is_float32(value):
            return torch.float64 if value is torch.float32 else value
        if storage_of(value) not in self._precise:
            return value.double()
        # Where the two no longer match, something that is no operation has written the tensor.
        precise = self._view(value)
        return torch.where(precise.float() == value, precise, value.double())

    def _write(self, raw: Any, wide: Any) -> None:
        if storage_of(raw) is not None and raw.shape == wide.shape:
            raw.copy_(wide)
            if _is_float32(raw):
                self._view(raw).copy_(wide)

    def _view(self, raw: Any) -> Any:
        storage, size = storage_of(raw), raw.untyped_storage().nbytes() // raw.element_size()
        if storage not in self._precise or len(self._precise[storage]) != size:
            if len(self._precise) % 64 == 0:
                self._precise = {key: item for key, item in self._precise.items() if not key.expired()}
            self._precise[storage] = torch.zeros(size, dtype=torch.float64)
        return self._precise[storage].as_strided(raw.shape, raw.stride(), raw.storage_offset())


def _is_float32(value: Any) -> bool:
    return storage_of(value) is not None and value.dtype == torch.float32 and not value.is_nested


def _can_run_twice(operation: Any, args: Any) -> bool:
    if not isinstance(operation, torch._ops.OpOverload) or operation.is_view:
        return False
    is_draw = torch.Tag.nondeterministic_seeded in operation.tags and "attention" not in operation_name(operation)
    return not is_draw and (not operation._schema.is_mutable or _is_float32(args[0]))
