"""Watches a model being made, to learn from which draws its variables get their initial values."""

from __future__ import annotations

import random
from typing import Any, NamedTuple

import numpy

from ...numerics.initial import Draw, Sample
from . import draws
from .flow import Operations, tensors_among
from .tensors import array_of, storage_of

_OVERWRITING = {"fill", "zero", "copy"}


class _Origin(NamedTuple):
    """Where the random numbers of a storage come from."""

    known_draws: frozenset[Draw]
    is_guess: bool = False
    """Whether they only seem random, as they came from Python after it had drawn some."""


class InitialDraws(Operations):
    """Follows random numbers into the variables. Create it after the generators have been seeded."""

    def __init__(self) -> None:
        super().__init__()
        self._origins: dict[Any, _Origin] = {}
        self._generators = _generator_states()

    def of(self, raw: Any) -> list[Draw] | None:
        """Return the draws that a tensor was made from, or None if it is not random."""
        origin = self._origins.get(storage_of(raw))
        # A table that is not trained, such as a filterbank, is compared exactly unless it is known to be random.
        return None if origin is None or (origin.is_guess and not raw.requires_grad) else sorted(origin.known_draws)

    def observe(self, operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name, results = draws.operation_name(operation), list(tensors_among([result]))
        if name in draws.DRAWING:
            moments = draws.moments(name, draws.named_arguments(operation, args, kwargs))
            array = array_of(result, copy=False)
            is_known = moments and array is not None and array.size and array.dtype.kind == "f"
            known = [Draw(*moments, Sample.of(array))] if moments and is_known else []
            self._origins[storage_of(result)] = _Origin(frozenset(known))
            return
        if name == "lift_fresh" and (states := _generator_states()) != self._generators:
            self._generators = states
            if result.numel() > 1:
                self._origins[storage_of(result)] = _Origin(frozenset(), is_guess=True)
            return
        is_whole = name in _OVERWRITING and result.numel() * result.element_size() == result.untyped_storage().nbytes()
        read = tensors_among([args[1:] if is_whole else args, list(kwargs.values())])
        sources = [] if "_like" in name or name.startswith("new_") else map(storage_of, read)
        origins = [self._origins[source] for source in sources if source in self._origins]
        for storage in filter(None, map(storage_of, results)):
            if origins:
                joined = frozenset(draw for origin in origins for draw in origin.known_draws)
                self._origins[storage] = _Origin(joined, all(origin.is_guess for origin in origins))
            else:
                self._origins.pop(storage, None)


def _generator_states() -> object:
    _, key, *position = numpy.random.get_state()
    return random.getstate(), key.tobytes(), position
