"""A few numbers that stand for a tensor: sums of its elements, each under its own pseudo-random weights.

An element's weights come from its index along each axis and from that axis's key, never from the axis's place. So a
transposed tensor has the same sums, and one that is permuted along an axis has not. The weights have mean 0 and
variance 1, and a sum is divided by the root of the number of elements. The difference between two tensors' sums then
estimates the root mean square of the difference between their elements, which is what the host's tolerance bounds.

Before the sums, floats go through `asinh`, so that a mask of -1e30 does not drown the rest. Integers, which are equal
or not, are hashed.
"""

from __future__ import annotations

import functools
import zlib
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy

from ..protocol.snapshot import FINGERPRINT_SUMS, MEASUREMENT_SUMS, Axis, Layer, Values

_MOST_STEPS = 32
CHUNK = 1 << 15
"""This many numbers in float64 stay in the processor's cache."""
_ROW = 1 << 12
_THINNED = 48
# No weight is near 0, so each element counts in each sum.
_WEIGHTS = numpy.concatenate([numpy.linspace(0.5, 1.5, 128), numpy.linspace(-0.5, -1.5, 128)])
_WEIGHTS /= numpy.sqrt(numpy.mean(_WEIGHTS**2))

listeners: list[Callable[[Values, Sequence[Padded]], None]] = []
"""These are told of each fingerprint of a measurement, with the steps of its tensor."""


@dataclass
class Padded:
    """A tensor's numbers, with what tells its axes apart and where its sequences end."""

    array: Any
    keys: Sequence[str]
    """For each axis. Axes with equal keys can trade places unnoticed."""
    lengths: dict[int, Any] = field(default_factory=dict)
    """For each dynamic axis, an array that broadcasts against `array`."""
    alive: Any = True
    """In a loop, which positions belong to a sequence that has not ended."""

    def mask(self) -> Any:
        mask = numpy.asarray(self.alive)
        for axis, lengths in self.lengths.items():
            mask = mask & (along(numpy.arange(self.array.shape[axis]), axis, self.array.ndim) < lengths)
        return numpy.broadcast_to(mask, self.array.shape)

    def listed_lengths(self) -> list[tuple[int, ...]]:
        """Return the lengths of each dynamic axis, in the order of their keys. Equal lengths give one number."""
        listed = []
        for axis, lengths in self.lengths.items():
            order = sorted(range(lengths.ndim), key=lambda index: self.keys[index])
            flat = tuple(int(length) for length in lengths.transpose(order).flat)
            listed.append((self.keys[axis], flat[:1] if len(set(flat)) == 1 else flat))
        return [lengths for _, lengths in sorted(listed)]

    def padding(self) -> tuple[int, ...]:
        """Return how far each dynamic axis reaches past its longest sequence, or nothing if none does."""
        axes = sorted(self.lengths, key=lambda axis: self.keys[axis])
        excess = tuple(int(self.array.shape[axis] - self.lengths[axis].max(initial=0)) for axis in axes)
        return excess if any(excess) else ()


def along(vector: Any, axis: int, rank: int) -> Any:
    """Reshape a vector so that it lies along `axis` of a tensor of that rank."""
    return numpy.reshape(vector, [-1 if index == axis else 1 for index in range(rank)])


def placed(values: Any, axes_of: Sequence[int | None], shape: Sequence[int]) -> Any:
    """Broadcast `values` against `shape`, with its axes at the places `axes_of`. Return None if they do not fit."""
    axes = [axis for axis in axes_of if axis is not None]
    if len(axes) != values.ndim or len(set(axes)) != len(axes):
        return None
    for own, axis in enumerate(axes):
        # Lengths from before a search hold for each hypothesis of their sequence.
        if not values.shape[own] or shape[axis] % values.shape[own]:
            return None
        values = values.repeat(shape[axis] // values.shape[own], own)
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return values.transpose(numpy.argsort(axes).tolist()).reshape(sizes)


def axis_keys(layer: Layer, dims: list[str]) -> list[str]:
    """Return keys that tell a layer's axes apart at any revision. `dims` is the result of `dynamic_dims`."""
    if layer.positional:
        return positional_keys(len(layer.axes))
    sizes = [axis.size for axis in layer.axes if not axis.is_batch]
    dynamic = sorted({dim for size, dim in layer.axes if size is None and dim in dims}, key=dims.index)

    def key(index: int, axis: Axis) -> str:
        if axis.is_batch or sizes.count(axis.size) == 1:
            return "B" if axis.is_batch else str(axis.size)
        role = "T" * (index == layer.time_axis) + "F" * (index == layer.feature_axis)
        return f"{axis.size} {role or (dynamic.index(axis.dim) if axis.dim in dynamic else '')}"

    return [key(index, axis) for index, axis in enumerate(layer.axes)]


def positional_keys(rank: int) -> list[str]:
    return [f"axis {axis}" for axis in range(rank)]


def dynamic_dims(layers: Sequence[Layer]) -> list[str]:
    """Return the labels of the dynamic dims, in the order of their first occurrence."""
    axes = (axis for layer in layers for axis in layer.axes)
    return list(dict.fromkeys(axis.dim for axis in axes if axis.size is None and axis.dim and not axis.is_batch))


def _hashed(numbers: Any) -> Any:
    """Hash each number with the finaliser of SplitMix64."""
    numbers = numpy.array(numbers, numpy.uint64, ndmin=1)
    numbers += numpy.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        numbers ^= numbers >> numpy.uint64(shift)
        numbers *= numpy.uint64(factor)
    return numbers


def of(passes: Sequence[Sequence[Padded]], *, in_loop: bool = False) -> Values:
    """Compute a layer's fingerprint. For each pass over the batch, `passes` has its tensor at each step of its loop."""
    steps = [
        [_Part(tensors[step], f"{number} {step}") for number, tensors in enumerate(passes) if step < len(tensors)]
        for step in range(max(map(len, passes)))
    ]
    parts = [part for step in steps for part in step]
    first, *others = (tensors[-1].listed_lengths() for tensors in passes if tensors)
    count = sum(part.count for part in parts)
    finite = [part for part in parts if part.finite]
    root = max(count, 1) ** 0.5
    low, high = min((part.low for part in finite), default=0), max((part.high for part in finite), default=0)
    mean = sum(part.total for part in finite) / max(sum(part.finite for part in finite), 1)
    return Values(
        lengths=(*first, *(axis for lengths in others if lengths != first for axis in lengths)),
        count=count,
        summary=(_rounded(low, 4), _rounded(mean, 4), _rounded(high, 4)),
        nan=sum(part.nan for part in parts),
        inf=sum(part.count - part.finite - part.nan for part in parts),
        scale=_rounded(sum(part.squares for part in parts) ** 0.5 / root, 2),
        sums=tuple(_sums(parts)),
        steps=tuple(_sums(step)[0] for step in steps[:_MOST_STEPS] if in_loop),
    )


def of_steps(steps: Sequence[Padded], *, in_loop: bool = False) -> Values:
    """Compute the shorter fingerprint of a measurement, from a layer's tensor at each step of one pass."""
    values = of([steps], in_loop=in_loop)
    return _announced(replace(values, padding=steps[-1].padding(), sums=values.sums[:MEASUREMENT_SUMS]), steps)


def _announced(values: Values, steps: Sequence[Padded]) -> Values:
    for listener in listeners:
        listener(values, steps)
    return values


def is_sampled_step(index: int) -> bool:
    """Return whether a measurement holds this step of a loop."""
    return index < _MOST_STEPS or index % 16 == 0


def thinned(array: Any, layer: Layer) -> Any:
    """Keep evenly spaced positions of a layer's long static axes. The main batch has covered the others."""
    if array.ndim != len(layer.axes):
        return array
    return array[(*(slice(None, None, -(-(axis.size or 1) // _THINNED)) for axis in layer.axes), ...)]


def of_variable(array: Any) -> Values:
    """Compute the fingerprint of a variable, its gradient or its update, of which there can be a billion numbers.

    The weight of an element is the product of one for its row and one for its column, so the sums are a matrix product.
    There is no `asinh`, since tolerances for these are relative.
    """
    flat = numpy.ascontiguousarray(array).reshape(-1)
    flat = flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat
    columns = _weights_of_columns()[: flat.size]
    of_rows = _weights_of_rows(flat.size // _ROW + 1)
    sums, low, high = numpy.zeros(MEASUREMENT_SUMS), numpy.inf, -numpy.inf
    total = squares = 0.0
    nan = finite = 0
    for start in range(0, flat.size, CHUNK):
        chunk = flat[start : start + CHUNK]
        numbers, least, most = chunk.astype(numpy.float64), float(chunk.min()), float(chunk.max())
        finite += numbers.size
        if not -1e100 <= least <= most <= 1e100:
            nan += int(numpy.isnan(numbers).sum())
            finite -= int((~numpy.isfinite(numbers)).sum())
            numbers = numpy.nan_to_num(numbers, posinf=0, neginf=0).clip(-1e100, 1e100)
            least, most = numbers.min(), numbers.max()
        low, high = min(low, least), max(high, most)
        total, squares = total + numbers.sum(), squares + numbers @ numbers
        rows = numpy.pad(numbers, (0, -numbers.size % len(columns))) if numbers.size % len(columns) else numbers
        rows = rows.reshape(-1, len(columns))
        sums += (rows @ columns * of_rows[start // _ROW :][: len(rows)]).sum(0)
    root = max(flat.size, 1) ** 0.5
    values = Values(
        count=flat.size,
        summary=(_rounded(low, 4), _rounded(total / finite, 4), _rounded(high, 4)) if finite else (0.0, 0.0, 0.0),
        nan=nan,
        inf=flat.size - finite - nan,
        scale=_rounded(squares**0.5 / root, 2),
        sums=tuple(_rounded(item / root, 7) for item in sums),
    )
    return _announced(values, [Padded(numpy.asarray(array), positional_keys(numpy.ndim(array)))])


def terms_of(floats: Any) -> Any:
    """Return what floats count as in a layer's fingerprint. The counts tell NaN and infinity from their stand-ins."""
    return numpy.nan_to_num(numpy.arcsinh(floats), nan=1.7, posinf=2.3, neginf=-2.9)


def single_numbers(numbers: dict[str, Any]) -> dict[str, float | None]:
    """Round numbers for a measurement. JSON has no NaN or infinity, so those become None."""
    return {
        name: _rounded(float(value), 7) if numpy.isfinite(float(value)) else None for name, value in numbers.items()
    }


def _weights(places: Any, count: int = MEASUREMENT_SUMS) -> Any:
    return _WEIGHTS.take(_hashed(places).astype("<u8").view(numpy.uint8).reshape(-1, FINGERPRINT_SUMS)[:, :count])


@functools.lru_cache(maxsize=None)
def _weights_of_columns() -> Any:
    return _weights(numpy.arange(_ROW))


@functools.lru_cache(maxsize=16)
def _weights_of_rows(count: int) -> Any:
    return _weights(_ROW + numpy.arange(count))


class _Part:
    """The sums and statistics of one tensor."""

    def __init__(self, tensor: Padded, salt: str) -> None:
        mask = tensor.mask()
        values = tensor.array[mask]
        layout = _Layout(mask.shape, tuple(tensor.keys), salt, mask.tobytes(), values.dtype.kind == "c")
        if layout.is_complex:
            values = numpy.concatenate([values.real, values.imag])
        elif values.dtype.kind in "OSU":
            values = numpy.array([zlib.crc32(repr(text).encode()) for text in values], numpy.int64)
        self.count = int(values.size)
        self.finite = self.nan = 0
        self.low, self.high, self.total, self.squares = numpy.inf, -numpy.inf, 0.0, 0.0
        self.sums = numpy.zeros(FINGERPRINT_SUMS)
        for index, weights in enumerate(_cached_weights(layout) if mask.size <= CHUNK else layout.weights()):
            self._add(values[index * CHUNK :][:CHUNK], weights)

    def _add(self, values: Any, weights: Any) -> None:
        numbers = values.astype(numpy.float64)
        low, high = numbers.min(), numbers.max()
        is_ordinary = -1e200 <= low <= high <= 1e200
        if values.dtype.kind in "biu":
            terms = _hashed(values.astype(numpy.int64).view(numpy.uint64)) / 2.0**63 - 1
        else:
            terms = numpy.arcsinh(numbers) if is_ordinary else terms_of(numbers)
        self.sums += terms @ weights
        if not is_ordinary:
            self.nan += int(numpy.isnan(numbers).sum())
            finite = numpy.isfinite(numbers)
            terms, numbers = terms[finite], numbers[finite].clip(-1e200, 1e200)
            low, high = numbers.min(initial=numpy.inf), numbers.max(initial=-numpy.inf)
        self.finite += numbers.size
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.total += numbers.sum()
        self.squares += float(terms @ terms)


class _Layout(NamedTuple):
    """All that the weights of a tensor's elements depend on."""

    shape: tuple[int, ...]
    keys: tuple[str, ...]
    salt: str
    mask: bytes
    is_complex: bool

    def weights(self) -> Iterator[Any]:
        """Yield the weights of the elements within the mask, chunk by chunk."""
        places = _places(self.shape, self.keys, self.salt)[numpy.frombuffer(self.mask, bool).reshape(self.shape)]
        if self.is_complex:
            places = numpy.concatenate([places, ~places])
        for start in range(0, places.size, CHUNK):
            yield _weights(places[start : start + CHUNK], FINGERPRINT_SUMS)


@functools.lru_cache(maxsize=12)
def _cached_weights(layout: _Layout) -> list[Any]:
    """Return the weights of a small tensor. The blocks of a model repeat a few layouts."""
    return list(layout.weights())


def _sums(parts: Sequence[_Part]) -> list[float]:
    sums = sum((part.sums for part in parts), numpy.zeros(FINGERPRINT_SUMS))
    root = max(sum(part.count for part in parts), 1) ** 0.5
    return [_rounded(item / root, 7) for item in sums.tolist()]


def _places(shape: tuple[int, ...], keys: tuple[str, ...], salt: str) -> Any:
    """Return a hash of each element's position. It is a sum over the axes, and so does not depend on their order."""
    places = numpy.full([1] * len(shape), zlib.crc32(salt.encode()), numpy.uint64)
    for axis, (size, key) in enumerate(zip(shape, keys)):
        places = places + along(_axis_hashes(size, key), axis, len(shape))
    return numpy.broadcast_to(places, shape)


@functools.lru_cache(maxsize=64)
def _axis_hashes(size: int, key: str) -> Any:
    return _hashed(numpy.arange(size, dtype=numpy.uint64) + numpy.uint64(zlib.crc32(key.encode()) << 32))


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}") + 0.0
