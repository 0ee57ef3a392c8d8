"""Reads the memory and the numbers of PyTorch's tensors."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parameter import is_lazy

_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


def storage_of(raw: Any) -> Any:
    """Return a key for the memory of a dense tensor, and None for anything else, as for a tensor inside `vmap`."""
    if not isinstance(raw, torch.Tensor) or raw.layout != torch.strided or _is_wrapped(raw) or is_lazy(raw):
        return None
    return StorageWeakRef(raw.untyped_storage())


def array_of(raw: Any, copy: bool = True) -> Any:
    """Return a dense tensor as a numpy array, and None for any other."""
    if storage_of(raw) is None or raw.is_nested or raw.is_meta:
        return None
    # Inside `vmap` or `grad`, the operations here would wrap even a plain tensor.
    outside_transforms = torch._C._DisableFuncTorch()
    # They are not the model's, so nothing needs to observe them. Only a subclass may have to see them itself.
    unobserved = torch._C._DisableTorchDispatch() if type(raw) in (torch.Tensor, torch.nn.Parameter) else None
    with _as_context(outside_transforms), _as_context(unobserved):
        plain = raw.detach().dequantize() if raw.is_quantized else raw.detach()
        is_unknown_to_numpy = str(plain.dtype).startswith(("torch.bfloat", "torch.float8"))
        array = (plain.float() if is_unknown_to_numpy else plain).resolve_conj().numpy()
    return array.copy() if copy else array


def _as_context(guard: Any) -> Any:
    """Return a guard as a context. In PyTorch 2.0 it is none, and holds for as long as it exists."""
    return guard if hasattr(guard, "__enter__") else contextlib.nullcontext()
