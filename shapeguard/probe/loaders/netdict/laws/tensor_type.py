"""The type of a tensor, which the laws compare and print."""

from __future__ import annotations

from typing import Any, NamedTuple

from ....protocol.snapshot import NO_BEAM, Beam, Shape, Sparseness
from ..signature import shape_of


class TensorType(NamedTuple):
    shape: Shape
    dtype: str
    sparseness: Sparseness
    beam: Beam

    @classmethod
    def of(cls, data: Any) -> TensorType:
        sparseness = Sparseness(True, data.dim) if data.sparse else Sparseness(False)
        return cls(shape_of(data), data.dtype, sparseness, Beam(data.beam.beam_size, None) if data.beam else NO_BEAM)

    def without_layout(self) -> TensorType:
        sizes = sorted((None if isinstance(size, str) else size for size in self.shape.sizes), key=str)
        return self._replace(shape=Shape(tuple(sizes)))

    def __str__(self) -> str:
        sparse = f" {self.sparseness}" if self.sparseness.is_sparse else ""
        return f"{self.shape} {self.dtype}{sparse}" + (f", {self.beam}" if self.beam.size else "")
