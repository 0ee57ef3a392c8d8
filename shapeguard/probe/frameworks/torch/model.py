"""Writes the variables of a PyTorch model, and puts them back after a pass."""

from __future__ import annotations

from typing import Any, Hashable

import numpy
import torch
from torch.nn.parameter import is_lazy

from ..modules.model import Model
from .tensors import array_of, storage_of


class TorchModel(Model):
    def remember(self) -> None:
        self._buffers = {item.name: item.raw.detach().clone() for _, _, item in self.variables if item.is_state}
        self._checksums = {item.name: _checksum(item.raw) for _, _, item in self.variables if not item.is_state}

    def restore(self) -> dict[str, Any]:
        moved, written = {}, {}
        # A module may have replaced a buffer by a new tensor.
        current = {item[2].name: item for item in self._variables()}
        self.variables = [current.get(item[2].name, item) for item in self.variables]
        for _, _, (name, raw, *_) in self.variables:
            if name in self._checksums:
                if _checksum(raw) != self._checksums[name]:
                    written[name] = raw, raw.detach().clone()
            # A cache that has grown stays, as the module may know its size.
            elif raw.shape == self._buffers[name].shape and raw.layout == torch.strided:
                before = self._buffers[name].to(raw.dtype)
                if not torch.equal(raw.nan_to_num(), before.nan_to_num()):
                    moved[name] = _difference(raw, before)
                    raw.data = before.clone()
        if written:
            self.seed(self._is_positive)
        return {**moved, **{name: _difference(after, raw) for name, (raw, after) in written.items()}}

    def take_gradients(self) -> dict[str, Any]:
        gradients = {}
        for _, _, item in self.variables:
            if not item.is_state and item.raw.is_leaf:
                gradient, item.raw.grad = item.raw.grad, None
                gradients[item.name] = None if gradient is None else array_of(gradient.to_dense(), copy=False)
        return gradients

    def _exists(self, raw: Any) -> bool:
        return not is_lazy(raw)

    def _identity(self, raw: Any) -> Hashable:
        return (storage_of(raw), raw.shape, raw.storage_offset()) if torch.is_tensor(raw) and not is_lazy(raw) else None

    def _assign(self, raw: Any, array: Any) -> None:
        raw.data.copy_(torch.from_numpy(numpy.asarray(array)))


def _checksum(raw: Any) -> float:
    return float(raw.detach().sum().real.nan_to_num())


def _difference(after: Any, before: Any) -> Any:
    kind = torch.promote_types(after.dtype, torch.float64)
    return array_of(after.detach().to(kind) - before.detach().to(kind))
