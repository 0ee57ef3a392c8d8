"""Keeps the old side's tensors of an inspection on disk, and compares the new side's with them."""

from __future__ import annotations

import os
from typing import Any, Iterable, Mapping, Sequence

import numpy

from ..protocol.inspection import Difference, Element, Findings, Inspection, OutputDifference, Replayed, mark_of
from ..protocol.snapshot import Layer, Values
from ..tracking.inputs import unwatched
from . import fingerprint
from .fingerprint import Padded

_MOST_BYTES = 1 << 30
"""The layers that come after this much on disk are left out."""
_MEASURED = "measured"


class Inspector:
    """Serves either job. From its creation on, it keeps the tensors whose fingerprints the job lists."""

    def __init__(self, inspection: Inspection, folder: str) -> None:
        self.inspection, self._folder = inspection, folder
        self.is_reference = inspection.reference is None
        self._marks = [tuple(mark) for mark in inspection.fingerprints]
        self._measured: dict[str, list[Padded]] = {}
        self._replayed: list[Replayed] = []
        self._outputs: dict[str, OutputDifference] = {}
        self._room = _MOST_BYTES
        fingerprint.listeners.append(self._keep)

    def save(self, batch: str, tensors: Mapping[str, Sequence[Padded]]) -> None:
        """Write each layer's steps, with their axes in the order of their keys."""
        names, arrays = dict(map(tuple, self.inspection.renamed_layers)), {}  # type: ignore[var-annotated, arg-type]
        for name, steps in sorted(tensors.items(), key=lambda item: item[0] not in self.inspection.outputs):
            self._room -= sum(step.array.nbytes for step in steps)
            for index, step in enumerate(steps):
                if self._room > 0 and step.array.dtype.kind in "biufc":
                    arrays[f"{names.get(name, name)} {index}"] = step.array.transpose(_order(step.keys))
        numpy.savez(os.path.join(self._folder, batch), **arrays)

    def load(self, batch: str, keys: Mapping[str, Sequence[str]]) -> dict[str, list[Any]]:
        """Return the old steps of those layers that have `keys`, with their axes in the order that these have."""
        found: dict[str, list[Any]] = {}
        path = os.path.join(self._folder, batch + ".npz")
        with unwatched():
            if not os.path.exists(path):
                return found
            with numpy.load(path) as stored:
                for entry in stored.files:
                    if (name := entry.rpartition(" ")[0]) in keys:
                        array, back = stored[entry], _order(_order(keys[name]))
                        found.setdefault(name, []).append(array.transpose(back) if array.ndim == len(back) else array)
        return found

    def compare(
        self,
        batch: str,
        name: str,
        old: Sequence[Any],
        new: Sequence[Padded],
        is_replaced: bool,
        run: int = 0,
    ) -> None:
        """Note how a layer differs, if it has the same shapes."""
        if _has_shapes_of(old, new):
            found = difference(old, new, self.inspection.rtol, self.inspection.atol)
            self._replayed.append(Replayed(name, batch, found, is_replaced, run))

    def compare_outputs(
        self, old: Mapping[str, Sequence[Any]], new: Mapping[str, Sequence[Padded]], layers: Iterable[Layer]
    ) -> None:
        for layer in (item for item in layers if item.name in self.inspection.outputs):
            before, after = old.get(layer.name, ()), new.get(layer.name, ())
            if _has_shapes_of(before, after):
                found = difference(before, after, self.inspection.rtol, self.inspection.atol)
                self._outputs[layer.name] = OutputDifference(found, *_choices(layer, before, after))

    def findings(self) -> Findings:
        """End the job."""
        if self.is_reference:
            self._room = _MOST_BYTES
            self.save(_MEASURED, self._measured)
            return Findings()
        old = self.load(_MEASURED, {name: steps[0].keys for name, steps in self._measured.items()})
        pairs = ((old.get(name, ()), self._measured.get(name, ())) for name in map(_entry, range(len(self._marks))))
        # Gradients and updates can be of any size, so only the relative tolerance applies.
        found = (difference(*pair, self.inspection.rtol, 0) if _has_shapes_of(*pair) else None for pair in pairs)
        return Findings(tuple(self._replayed), tuple(found), self._outputs)

    def _keep(self, values: Values, steps: Sequence[Padded]) -> None:
        for index, mark in enumerate(self._marks):
            if mark == mark_of(values) and steps:
                copies = [Padded(step.array.copy(), step.keys, step.lengths, step.alive) for step in steps]
                self._measured.setdefault(_entry(index), copies)


def difference(old: Sequence[Any], new: Sequence[Padded], rtol: float, atol: float) -> Difference | None:
    """Compare the steps of a tensor outside its padding. Return None if all elements are equal."""
    masks = [step.mask() for step in new]
    before, after = (
        numpy.concatenate([_real(array[mask]) for array, mask in zip(arrays, masks)])
        for arrays in (old, [step.array for step in new])
    )
    is_equal = (before == after) | (numpy.isnan(before) & numpy.isnan(after))
    if is_equal.all():
        return None
    with numpy.errstate(all="ignore"):
        absolute = numpy.where(is_equal, 0, numpy.nan_to_num(abs(after - before), nan=numpy.inf, posinf=numpy.inf))
        relative = numpy.where(is_equal | (before == 0), 0, numpy.nan_to_num(absolute / abs(before), nan=numpy.inf))
        is_close = is_equal | (numpy.isfinite(absolute) & (absolute <= atol + rtol * abs(before)))
    terms = [fingerprint.terms_of(side) for side in (before, after)]
    is_exact = new[0].array.dtype.kind in "biu"

    def element(position: int) -> Element:
        numbers = (float(side[position]) if numpy.isfinite(side[position]) else None for side in (before, after))
        # A complex number has two positions.
        position //= 2 if new[0].array.dtype.kind == "c" else 1
        for step, mask in enumerate(masks):
            if position < mask.sum():
                index = tuple(map(int, numpy.argwhere(mask)[position]))
                return Element(index, step if len(new) > 1 else None, *numbers)
            position -= int(mask.sum())
        raise AssertionError

    differs = ~is_equal if is_exact else ~is_close
    return Difference(
        differing=int(differs.sum()),
        count=before.size,
        distance=1.0 if is_exact else float(numpy.sqrt(numpy.mean((terms[1] - terms[0]) ** 2))),
        scale=1.0 if is_exact else float(numpy.sqrt(numpy.mean(terms[0] ** 2))),
        most_absolute=element(int(absolute.argmax())),
        most_relative=element(int((relative if relative.any() else absolute).argmax())),
        first_step=element(int(differs.argmax())).step or 0,
    )


def _choices(layer: Layer, old: Sequence[Any], new: Sequence[Padded]) -> tuple[int, int]:
    """Return the number of a layer's vectors of scores, and of those whose maximum has moved."""
    axis = len(layer.axes) - 1 if layer.feature_axis is None else layer.feature_axis
    if not (layer.has_floats and layer.axes and (layer.axes[axis].size or 0) > 1) or old[0].ndim != len(layer.axes):
        return 0, 0
    moved = [(one.argmax(axis) != step.array.argmax(axis))[step.mask().any(axis)] for one, step in zip(old, new)]
    return sum(item.size for item in moved), sum(int(item.sum()) for item in moved)


def _has_shapes_of(old: Sequence[Any], new: Sequence[Padded]) -> bool:
    def form(array: Any) -> object:
        return array.shape, array.dtype.kind == "c"

    return bool(old) and list(map(form, old)) == [form(step.array) for step in new]


def _real(flat: Any) -> Any:
    return flat.astype(numpy.complex128).view(numpy.float64) if flat.dtype.kind == "c" else flat.astype(numpy.float64)


def _order(keys: Sequence[Any]) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__)


def _entry(index: int) -> str:
    return f"fingerprint {index}"
