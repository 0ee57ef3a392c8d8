"""Reads the tensors and modules of plain PyTorch. A loader extends `Adapter` for a library that wraps them."""

from __future__ import annotations

import dataclasses
from typing import Any, Hashable, Iterator, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parameter import is_lazy

from ...protocol.snapshot import FORMAT

_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


class DimInfo(NamedTuple):
    key: Hashable
    """Equal for tags of the same dim."""
    size: int | None
    is_batch: bool


@dataclasses.dataclass
class CapturedTensor:
    """A tensor as it was at the moment at which it entered or left a module."""

    shape: tuple[int | None, ...]
    dtype: str
    array: Any
    dims: tuple[Any, ...] | None = None
    """The library's dim tags, if the tensor has any."""
    feature_axis: int | None = None
    sparse_dim: Any = None
    lengths: dict[int, Any] = dataclasses.field(default_factory=dict)


class ModuleVariable(NamedTuple):
    name: str
    raw: Any
    is_state: bool
    """Whether the module keeps or computes it, and does not learn it."""
    first_axis_is_input: bool = False
    is_saved: bool = True
    """Whether a checkpoint holds it, as far as the module tells."""


class Adapter:
    module_classes: tuple[type, ...] = (torch.nn.Module,)

    def __init__(self, format: int = FORMAT) -> None:
        self._format = format

    def variables(self, module: Any) -> Iterator[ModuleVariable]:
        """Yield the module's own variables."""
        yield from (ModuleVariable(name, raw, False) for name, raw in module.named_parameters(recurse=False))
        for name, raw in module.named_buffers(recurse=False):
            yield ModuleVariable(name, raw, True, is_saved=name not in module._non_persistent_buffers_set)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def raw(self, tensor: Any) -> Any:
        return tensor

    def capture(self, tensor: Any, values: bool) -> CapturedTensor:
        """Describe a tensor. The array shares its memory."""
        shape = (None,) * tensor.dim() if tensor.is_nested else tuple(tensor.shape)
        return CapturedTensor(shape, dtype_name(tensor), array_of(tensor, copy=False) if values else None)

    def read_lengths(self, captured: CapturedTensor) -> None:
        """Fill in the sequence lengths from the dim tags. This is called once the step has ended."""

    def lengths_in(self, arguments: list[Any]) -> Iterator[tuple[int, ...]]:
        """Yield the lengths that each dynamic dim tag in a function's arguments has so far, without computing any."""
        yield from ()

    def describe_dim(self, tag: Any) -> DimInfo:
        raise TypeError("plain tensors have no dim tags")

    def contents(self, value: Any) -> Any:
        """Return a container's items as a dict, list or tuple. Any other result means it is not a container."""
        if dataclasses.is_dataclass(value):
            return {item.name: getattr(value, item.name, None) for item in dataclasses.fields(value)}
        if self._format == 1 or isinstance(value, (list, tuple)) or callable(value):
            return value
        if isinstance(value, dict):
            return dict(sorted(value.items(), key=lambda item: str(item[0])))
        attributes = getattr(value, "__dict__", {})
        return dict(sorted(attributes.items())) if any(map(self.is_tensor, attributes.values())) else value

    def has_first_result(self, result: Any) -> bool:
        """Return whether the first tensor in a module's result stands for it. In a dict, each has only its key."""
        return self._format == 1 or not isinstance(result, dict) or dataclasses.is_dataclass(result)

    def tensors_in(self, value: Any, key: str = "", in_list: bool = False) -> Iterator[tuple[str, Any, bool]]:
        """Yield each tensor with its path, such as `[1][h]`, and whether that passes a list item after the first."""
        if self.is_tensor(value):
            yield key, value, in_list
        elif key.count("[") < 6 and not isinstance(value, (*self.module_classes, type)):
            value = self.contents(value)
            if isinstance(value, (dict, list, tuple)):
                for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                    is_later_item = isinstance(value, list) and name != 0
                    yield from self.tensors_in(item, f"{key}[{name}]", in_list or is_later_item)


def dtype_name(raw: Any) -> str:
    return str(raw.dtype).rpartition(".")[2]


def storage_of(raw: Any) -> Any:
    """Return a key for the memory of a dense tensor, and None for anything else, as for a tensor inside `vmap`."""
    if not isinstance(raw, torch.Tensor) or raw.layout != torch.strided or _is_wrapped(raw) or is_lazy(raw):
        return None
    return StorageWeakRef(raw.untyped_storage())


def array_of(raw: Any, copy: bool = True) -> Any:
    """Return a dense tensor as a numpy array, and None for any other."""
    if storage_of(raw) is None or raw.is_nested:
        return None
    # Inside `vmap` or `grad`, the operations here would wrap even a plain tensor.
    with torch._C._DisableFuncTorch():
        array = (raw.detach().float() if raw.dtype == torch.bfloat16 else raw.detach()).resolve_conj().numpy()
    return array.copy() if copy else array
