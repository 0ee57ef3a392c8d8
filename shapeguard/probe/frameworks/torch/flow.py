"""Sees each operation of PyTorch: it follows data through them, and hands random ones to `Draws`."""

from __future__ import annotations

from typing import Any, Iterator

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..modules.flow import FLOATS, Flow
from . import version
from .draws import TorchDraws
from .tensors import storage_of


class Dispatched(TorchDispatchMode):  # type: ignore[misc]
    """Calls `observe` after each operation."""

    supports_higher_order_operators = True
    own_error: Exception | None = None

    def __init__(self, *args: Any) -> None:
        version.require((2, 0), "observing a model")
        TorchDispatchMode.__init__(self)
        super(TorchDispatchMode, self).__init__(*args)

    def key_of(self, raw: Any) -> Any:
        return storage_of(raw)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keep PyTorch from importing its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        try:
            self.observe(operation, args, kwargs, result)
        except Exception as error:
            self.own_error = error
        return result

    def observe(self, operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        raise NotImplementedError


class TorchFlow(Dispatched, Flow):
    draws: TorchDraws

    def observe(self, operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        self.draws.observe(operation, args, kwargs, result)
        self.count += not getattr(operation, "is_view", False)
        if not self.follows:
            return
        storages = list(map(storage_of, tensors_among([args, list(kwargs.values())])))
        self.read.update(() if operation is torch.ops.aten.detach.default else storages)
        if origins := self._origins_among(storages):
            reads_shape = "_like" in operation.__name__ or operation.__name__.startswith("new_")
            for raw in tensors_among([result]):
                self.set_origins(raw, origins & ~FLOATS if reads_shape or not raw.is_floating_point() else origins)


def tensors_among(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, torch.Tensor):
            yield item
        elif isinstance(item, (list, tuple)):
            yield from tensors_among(item)
