"""Watches a model being made, to learn from which draws its variables get their initial values."""

from __future__ import annotations

import random
from typing import Any

import numpy

from ...numerics.initial import Draw, Sample
from . import draws
from .flow import Operations, tensors_among
from .tensors import array_of, storage_of

_OVERWRITING = {"fill", "zero", "copy"}


class InitialDraws(Operations):
    def __init__(self) -> None:
        super().__init__()
        self._draws: dict[Any, frozenset[Draw]] = {}
        """For each storage with random numbers, the known draws among its origins."""
        self._generators = _generator_states()

    def of(self, raw: Any) -> list[Draw] | None:
        """Return the draws that a tensor was made from, or None if it is not random."""
        found = self._draws.get(storage_of(raw))
        return None if found is None else sorted(found)

    def observe(self, operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name, results = draws.operation_name(operation), list(tensors_among([result]))
        if name in draws.DRAWING:
            moments = draws.moments(name, draws.named_arguments(operation, args, kwargs))
            array = array_of(result, copy=False)
            is_known = moments and array is not None and array.size and array.dtype.kind == "f"
            self._draws[storage_of(result)] = frozenset(
                [Draw(*moments, Sample.of(array))] if moments and is_known else []
            )
            return
        if name == "lift_fresh" and (states := _generator_states()) != self._generators:
            # These numbers come from Python, which has drawn some since the last that did.
            self._generators = states
            if result.numel() > 1:
                self._draws[storage_of(result)] = frozenset()
            return
        is_whole = name in _OVERWRITING and result.numel() * result.element_size() == result.untyped_storage().nbytes()
        read = tensors_among([args[1:] if is_whole else args, list(kwargs.values())])
        found = [] if "_like" in name or name.startswith("new_") else [self._draws.get(storage_of(raw)) for raw in read]
        known = [item for item in found if item is not None]
        for storage in filter(None, map(storage_of, results)):
            if known:
                self._draws[storage] = frozenset().union(*known)
            else:
                self._draws.pop(storage, None)


def _generator_states() -> object:
    _, key, *position = numpy.random.get_state()
    return random.getstate(), key.tobytes(), position
