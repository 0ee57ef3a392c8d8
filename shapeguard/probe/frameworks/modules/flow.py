"""Follows data through the operations of a pass, to learn which recorded tensors each is computed from."""

from __future__ import annotations

import abc
import functools
import operator
from typing import Any, Hashable, Iterable

from .draws import Draws

Origins = int
"""A set of recorded tensors, with one bit for each. Along a residual chain it grows to hold every layer."""
FLOATS = 1
"""An origin of all that is computed from variables or from floats of the inputs, and not only from their shapes."""


class Operations(abc.ABC):
    """A context in which a framework tells of each of its operations."""

    own_error: Exception | None = None
    """An exception in our bookkeeping. It is kept here, since the model could catch it or be blamed for it."""

    @abc.abstractmethod
    def __enter__(self) -> Any: ...

    @abc.abstractmethod
    def __exit__(self, *error: Any) -> None: ...

    @abc.abstractmethod
    def key_of(self, raw: Any) -> Hashable:
        """Return what a tensor has in common with its views, or None if it cannot be followed."""


class Flow(Operations):
    def __init__(self, draws: Draws, follows: bool = False) -> None:
        super().__init__()
        self.draws, self.follows = draws, follows
        self.count = 0
        """How many operations have run, without those that only make a view."""
        self.read: set[Hashable] = set()
        """The keys of the tensors that operations have read while it followed them."""
        self._origins: dict[Hashable, Origins] = {}

    def origins(self, raw: Any) -> Origins:
        return self._origins.get(self.key_of(raw), 0) if self.follows else 0

    def set_origins(self, raw: Any, origins: Origins) -> None:
        if self.follows and (key := self.key_of(raw)) is not None:
            self._origins[key] = origins

    def _origins_among(self, keys: Iterable[Hashable]) -> Origins:
        return functools.reduce(operator.or_, (self._origins.get(key, 0) for key in keys), 0)
