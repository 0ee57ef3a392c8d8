"""Teaches the observer plain PyTorch."""

from __future__ import annotations

import functools
from typing import Any, Callable, ContextManager, Hashable, Iterator, Mapping

import numpy
import torch

from ...numerics.draws import Variant
from ...protocol.snapshot import Measurement
from ..modules.adapter import Adapter, InputCopy, ModuleVariable
from . import eager, tensors, update, version
from .backward import TorchBackward
from .draws import Format1Draws, TorchDraws
from .float64 import Float64
from .flow import TorchFlow
from .initial import TorchInitialDraws
from .model import TorchModel

# Before PyTorch 2.4 there was a function for each device.
_is_autocast_enabled = (
    functools.partial(torch.is_autocast_enabled, "cpu")
    if hasattr(torch, "get_autocast_dtype")
    else torch.is_autocast_cpu_enabled
)


class TorchAdapter(Adapter):
    module_classes: tuple[type, ...] = (torch.nn.Module,)
    model_class = TorchModel

    def variables(self, module: Any) -> Iterator[ModuleVariable]:
        for name, raw in module.named_parameters(recurse=False):
            yield ModuleVariable(name, raw, False, raw.requires_grad)
        for name, raw in module.named_buffers(recurse=False):
            is_saved = name not in getattr(module, "_non_persistent_buffers_set", ())
            yield ModuleVariable(name, raw, True, raw.requires_grad, is_saved=is_saved)

    def children(self, module: Any) -> Mapping[str, Any]:
        return {**dict(vars(module).get("_modules", {}).items()), **vars(module)}

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def as_tensor(self, array: Any) -> Any:
        return torch.from_numpy(numpy.array(array, order="C"))

    def dense(self, raw: Any) -> Any:
        if raw.is_nested:
            return torch.nested.to_padded_tensor(raw, 0)
        return raw if raw.layout == torch.strided else raw.to_dense()

    def shape_of(self, raw: Any) -> tuple[int | None, ...]:
        return (None,) * raw.dim() if raw.is_nested else tuple(raw.shape)

    def dtype_of(self, raw: Any) -> str:
        return str(raw.dtype).rpartition(".")[2]

    def array_of(self, raw: Any) -> Any:
        return tensors.array_of(raw, copy=False)

    def storage_of(self, raw: Any) -> Hashable:
        return tensors.storage_of(raw)  # type: ignore[no-any-return]

    def tensor_like(self, raw: Any, array: Any) -> Any:
        return self.as_tensor(array).to(raw.dtype)

    def overwrite(self, raw: Any, array: Any) -> None:
        is_expanded = any(size > 1 and not stride for size, stride in zip(raw.shape, raw.stride()))
        if not is_expanded:
            raw.detach().copy_(torch.as_tensor(array))

    def initial_draws(self) -> TorchInitialDraws:
        return TorchInitialDraws()

    def flow(
        self, variant: Variant, layer: Callable[[], str | None] = lambda: None, follows: bool = False
    ) -> TorchFlow:
        return TorchFlow((Format1Draws if self.format == 1 else TorchDraws)(variant, layer), follows)

    def backward(self) -> TorchBackward:
        version.require((2, 1), "the backward pass")
        return TorchBackward()

    def differentiable(self, is_enabled: bool) -> ContextManager[object]:
        return torch.enable_grad() if is_enabled else torch.no_grad()  # type: ignore[no-any-return]

    def input_copy(self, raw: Any, trains: bool, is_wanted: bool) -> InputCopy:
        leaf = raw.detach().requires_grad_(trains and (raw.requires_grad or (is_wanted and raw.is_floating_point())))
        tensor = leaf.clone()
        vars(tensor).update(vars(raw))
        return InputCopy(tensor, (lambda: self.array_of(leaf.grad)) if leaf.requires_grad else None)

    def lead_to(self, tensors: list[Any], results: list[Any]) -> list[bool]:
        nodes = [raw.grad_fn for raw in results if raw.grad_fn]
        seen = set(nodes)
        for node in nodes:
            earlier = {item for item, _ in node.next_functions if item} - seen
            seen |= earlier
            nodes += earlier
        return [raw.grad_fn in seen for raw in tensors]

    def differentiate(self, tensors: list[Any], gradients: list[Any]) -> bool:
        pairs = [(raw, array) for raw, array in zip(tensors, gradients) if raw.requires_grad]
        if pairs:
            torch.autograd.backward([raw for raw, _ in pairs], [self.tensor_like(*pair) for pair in pairs])
        return bool(pairs)

    def updates(
        self, make_optimizer: Callable[[], Any], variables: Mapping[str, Any], owners: Mapping[str, str], step: str
    ) -> list[Measurement]:
        update.shrink(variables.values())
        with eager.optimizers_without_compiler():
            optimizer = make_optimizer()
            return update.measure(optimizer, variables, owners, step) if optimizer else []

    def in_float64(self) -> ContextManager[object]:
        return Float64()

    def has_autocast(self) -> bool:
        return bool(_is_autocast_enabled() and torch.get_default_dtype() == torch.float32)

    def without_autocast(self) -> ContextManager[object]:
        return torch.autocast("cpu", enabled=False)  # type: ignore[no-any-return]

    def reset_generators(self) -> None:
        super().reset_generators()
        torch.manual_seed(0)
