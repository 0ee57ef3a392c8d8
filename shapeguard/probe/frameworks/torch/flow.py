"""Follows data through PyTorch's operations, and makes each random draw give a fixed quantile."""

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
        self.own_error: Exception | None = None
        """An exception in our bookkeeping. It is kept here, since the model could catch it or be blamed for it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keep PyTorch from importing its compiler, which takes seconds."""
        return False

    def origins(self, raw: Any) -> frozenset[str]:
        return self._origins.get(_storage(raw), frozenset())

    def set_origins(self, raw: Any, origins: frozenset[str]) -> None:
        if (storage := _storage(raw)) is not None:
            self._origins[storage] = origins

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        try:
            draw = _DRAWS.get(operation.overloadpacket.__name__.rstrip("_"))
            if draw:
                names = (argument.name for argument in operation._schema.arguments)
                result.copy_(torch.as_tensor(draw(result, {**dict(zip(names, args)), **kwargs})))
            origins = frozenset().union(*map(self.origins, _tensors([args, list(kwargs.values())])))
            for raw in _tensors([result]) if origins else ():
                self.set_origins(raw, origins)
        except Exception as error:
            self.own_error = error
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
