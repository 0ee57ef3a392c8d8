"""Sees each operation of PyTorch: it follows data through them, and hands random ones to `Draws`."""

from __future__ import annotations

import functools
import operator
from typing import Any, Iterator

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .draws import Draws
from .tensors import storage_of

Origins = int
"""A set of recorded tensors, with one bit for each. Along a residual chain it grows to hold every layer."""
FLOATS = 1
"""An origin of all that is computed from variables or from floats of the inputs, and not only from their shapes."""


class Operations(TorchDispatchMode):  # type: ignore[misc]
    """Calls `observe` after each operation."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.own_error: Exception | None = None
        """An exception in our bookkeeping. It is kept here, since the model could catch it or be blamed for it."""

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


class Flow(Operations):
    """Knows for each storage, and so for all its views, from which recorded tensors it was computed."""

    def __init__(self, draws: Draws, follows: bool = False) -> None:
        super().__init__()
        self.draws, self.follows = draws, follows
        self.count = 0
        """How many operations have run, without those that only make a view."""
        self.read: set[Any] = set()
        """The storages that operations have read while it followed them."""
        self._origins: dict[Any, Origins] = {}

    def origins(self, raw: Any) -> Origins:
        return self._origins.get(storage_of(raw), 0) if self.follows else 0

    def set_origins(self, raw: Any, origins: Origins) -> None:
        if self.follows and (storage := storage_of(raw)) is not None:
            self._origins[storage] = origins

    def observe(self, operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        self.draws.observe(operation, args, kwargs, result)
        self.count += not getattr(operation, "is_view", False)
        if not self.follows:
            return
        storages = list(map(storage_of, tensors_among([args, list(kwargs.values())])))
        self.read.update(() if operation is torch.ops.aten.detach.default else storages)
        origins = functools.reduce(operator.or_, (self._origins.get(storage, 0) for storage in storages), 0)
        if origins:
            reads_shape = "_like" in operation.__name__ or operation.__name__.startswith("new_")
            for raw in tensors_among([result]):
                self.set_origins(raw, origins & ~FLOATS if reads_shape or not raw.is_floating_point() else origins)


def tensors_among(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, torch.Tensor):
            yield item
        elif isinstance(item, (list, tuple)):
            yield from tensors_among(item)
