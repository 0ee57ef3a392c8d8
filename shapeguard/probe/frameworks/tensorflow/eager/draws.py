"""Replaces what TensorFlow's random ops have drawn, by writing over their results."""

from __future__ import annotations

from typing import Any, Callable, Hashable

import numpy

from ....numerics.draws import GRID, USUAL, Choice, Variant
from ...modules.draws import Drawn, Draws
from ..draws import FIXED, NORMAL, POINTWISE
from .tensors import key_of, memory_of, scalar_of


class EagerDraws(Draws):
    def __init__(self, variant: Variant = USUAL, layer: Callable[[], str | None] = lambda: None) -> None:
        super().__init__(variant, layer)
        self._grids: dict[Hashable, tuple[Drawn, Any]] = {}
        """For each tensor that is a function of one draw alone: that function of `GRID`."""

    def observe(self, kind: str, inputs: list[Any], outputs: list[Any]) -> None:
        if kind in FIXED:
            result = memory_of(outputs[0])
            if draw := self._start(result.size):
                result[...] = self._fixed(kind, inputs)
                if kind == "RandomUniform":
                    self._grids[key_of(outputs[0])] = draw, GRID
        elif self._grids and outputs:
            self._follow(kind, inputs[:1] if kind in ("Reshape", "ExpandDims") else inputs, outputs[0])

    def _fixed(self, kind: str, inputs: list[Any]) -> Any:
        if kind == "RandomShuffle":
            return memory_of(inputs[0])[::-1].copy()
        if kind == "Multinomial":
            return memory_of(inputs[0]).argmax(1)[:, None]
        if kind == "RandomUniformInt":
            low, high = map(scalar_of, inputs[-2:])
            return low + int((high - low) * self._variant.quantile)
        return self._variant.normal_quantile if kind in NORMAL else self._variant.quantile

    def _follow(self, kind: str, inputs: list[Any], result: Any) -> None:
        """Apply to a draw's grid an op that treats each of its numbers alike."""
        known = [self._grids.get(key_of(item)) for item in inputs]
        followed = list(filter(None, known))
        is_cast = kind == "Cast" and result.dtype.is_floating
        operation = numpy.positive if is_cast else POINTWISE.get(kind)
        if len(followed) != 1 or not operation:
            return
        operands = [found[1] if found else scalar_of(item) for item, found in zip(inputs, known)]
        if any(item is None for item in operands):
            return
        draw, grid = followed[0][0], operation(*operands)
        if choice := Choice.among(grid):
            memory_of(result)[...] = self.outcome(draw, choice, result.shape.num_elements())
        else:
            self._grids[key_of(result)] = draw, grid
