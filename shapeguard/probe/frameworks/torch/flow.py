"""Follows data through PyTorch's operations, and makes each random draw give one quantile, as for net dicts."""

from __future__ import annotations

from typing import Any, Callable, Iterator

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from ...numerics import seeded


class Flow(TorchDispatchMode):  # type: ignore[misc]
    """Knows for each storage, and so for all its views, from which recorded tensors it was computed."""

    def __init__(self) -> None:
        super().__init__()
        self._origins: dict[Any, frozenset[str]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Else PyTorch imports its compiler, which takes seconds."""
        return False

    def origins(self, raw: Any) -> frozenset[str]:
        return self._origins.get(_storage(raw), frozenset())

    def set_origins(self, raw: Any, origins: frozenset[str]) -> None:
        if (storage := _storage(raw)) is not None:
            self._origins[storage] = origins

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        draw = _DRAWS.get(operation.overloadpacket.__name__.rstrip("_"))
        if draw:
            names = (argument.name for argument in operation._schema.arguments)
            result.copy_(torch.as_tensor(draw(result, {**dict(zip(names, args)), **kwargs})))
        origins = frozenset().union(*map(self.origins, _tensors([args, list(kwargs.values())])))
        if origins:
            for raw in _tensors([result]):
                self.set_origins(raw, origins)
        return result


def _storage(raw: Any) -> Any:
    is_plain = isinstance(raw, torch.Tensor) and raw.layout == torch.strided
    return StorageWeakRef(raw.untyped_storage()) if is_plain else None


def _tensors(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, torch.Tensor):
            yield item
        elif isinstance(item, (list, tuple)):
            yield from _tensors(item)


def _uniform(result: Any, given: dict[str, Any]) -> Any:
    low = given.get("from", 0)
    return low + (given.get("to", 1) - low) * seeded.QUANTILE


def _normal(result: Any, given: dict[str, Any]) -> Any:
    return given.get("mean", 0) + given.get("std", 1) * seeded.NORMAL_QUANTILE


def _integer(result: Any, given: dict[str, Any]) -> Any:
    return (given.get("low", given.get("from", 0)) + (given.get("high") or given.get("to") or 2)) // 2


_DRAWS: dict[str, Callable[[Any, dict[str, Any]], Any]] = {
    **dict.fromkeys(("uniform", "rand", "rand_like"), _uniform),
    **dict.fromkeys(("normal", "randn", "randn_like"), _normal),
    **dict.fromkeys(("randint", "randint_like", "random"), _integer),
    "bernoulli": lambda result, given: (
        given.get("p", 0.5 if given["self"] is result else given["self"]) > 1 - seeded.QUANTILE
    ),
    "randperm": lambda result, given: torch.arange(len(result)).flip(0),
    "multinomial": lambda result, given: given["self"].argmax(-1, keepdim=True),
}
