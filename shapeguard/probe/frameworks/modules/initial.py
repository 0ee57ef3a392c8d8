"""Watches a model being made, to learn which variables are drawn at random, and which are loaded."""

from __future__ import annotations

import random
from typing import Any, Hashable, NamedTuple, Sequence

import numpy

from ...numerics.initial import Draw, Sample
from .flow import Operations


class _Origin(NamedTuple):
    """Where the random numbers of a tensor come from."""

    known_draws: frozenset[Draw]
    is_guess: bool = False
    """Whether they only seem random, as they came from Python after it had drawn some."""


class InitialDraws(Operations):
    """Follows random numbers into the variables. Create it after the generators have been seeded."""

    def __init__(self) -> None:
        super().__init__()
        self._origins: dict[Hashable, _Origin] = {}
        self._made: set[Hashable] = set()
        """The tensors that operations have made from draws, or from nothing."""
        self._generators = _generator_states()

    def of(self, raw: Any, is_trainable: bool) -> list[Draw] | None:
        """Return the draws that a tensor was made from, or None if it is not random."""
        origin = self._origins.get(self.key_of(raw))
        # A table that is not trained, such as a filterbank, is compared exactly unless it is known to be random.
        return None if origin is None or (origin.is_guess and not is_trainable) else sorted(origin.known_draws)

    def is_from_outside(self, raw: Any) -> bool:
        """Return whether a tensor holds numbers that no operation has made, such as those of a file."""
        return self.key_of(raw) not in self._made

    def _note_draw(
        self, key: Hashable, moments: tuple[Any, float, float] | None, array: Any, is_whole: bool = True
    ) -> None:
        is_known = array is not None and array.size and array.dtype.kind == "f"
        self._origins[key] = _Origin(frozenset([Draw(*moments, Sample.of(array))] if moments and is_known else []))
        self._made.update([key] if is_whole else [])

    def _note_from_python(self, key: Hashable, size: int) -> None:
        """Note a tensor that has been made of Python's or numpy's numbers."""
        if (states := _generator_states()) != self._generators:
            self._generators = states
            if size > 1:
                self._origins[key] = _Origin(frozenset(), is_guess=True)
                self._made.add(key)

    def _note_operation(self, sizes: dict[Hashable, int], results: Sequence[Hashable], is_copy: bool) -> None:
        """Note an operation that reads the tensors of these `sizes`. A copy keeps their numbers as they are."""
        origins = [self._origins[key] for key in sizes if key in self._origins]
        outside = [size for key, size in sizes.items() if key not in self._made]
        # A factor or a mask from Python leaves drawn numbers random.
        is_made = not outside or (not is_copy and (bool(origins) or max(outside) <= 1))
        for key in results:
            if origins:
                joined = frozenset(draw for origin in origins for draw in origin.known_draws)
                self._origins[key] = _Origin(joined, all(origin.is_guess for origin in origins))
            else:
                self._origins.pop(key, None)
            (self._made.add if is_made else self._made.discard)(key)


def _generator_states() -> object:
    _, key, *position = numpy.random.get_state()
    return random.getstate(), key.tobytes(), position
