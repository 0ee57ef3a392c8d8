"""Follows the operations with which PyTorch gives variables their initial values."""

from __future__ import annotations

from typing import Any

from ..modules.initial import InitialDraws
from . import draws
from .flow import Dispatched, tensors_among
from .tensors import array_of, storage_of

_OVERWRITING = {"fill", "zero", "copy"}
_COPYING = {"copy", "_to_copy", "clone", "cat", "stack", "index_put", "set"}


class TorchInitialDraws(Dispatched, InitialDraws):
    def observe(self, operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = draws.operation_name(operation)
        if name in draws.DRAWING:
            moments = draws.moments(name, draws.named_arguments(operation, args, kwargs))
            self._note_draw(storage_of(result), moments, array_of(result, copy=False), _is_whole(result))
        elif name == "lift_fresh":
            self._note_from_python(storage_of(result), result.numel())
        elif not getattr(operation, "is_view", False):
            arguments = [args[1:] if name in _OVERWRITING and _is_whole(result) else args, list(kwargs.values())]
            read = () if "_like" in name or name.startswith("new_") else tensors_among(arguments)
            results = list(filter(None, map(storage_of, tensors_among([result]))))
            self._note_operation({storage_of(raw): raw.numel() for raw in read}, results, name in _COPYING)


def _is_whole(raw: Any) -> bool:
    return storage_of(raw) is not None and raw.numel() * raw.element_size() == raw.untyped_storage().nbytes()
