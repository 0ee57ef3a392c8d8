"""Reads the user's own batch from an .npz file, and checks that it fits the model's inputs."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass, field
from typing import Any, Mapping, NamedTuple, Sequence

import numpy

from ..failure import Misfit
from ..protocol.snapshot import BATCH, MAIN_BATCH, Shape
from .batches import SAMPLES_PER_FRAME, Batch, is_audio
from .fingerprint import Padded, along

# What RETURNN's engines and MiniReturnn call the lengths of an input's first dynamic axis, besides `:sizeAXIS`.
_LENGTHS = ":seq_len", "_seq_lens"
_UNUSED = "seq_tag", "seq_idx"
_KINDS_TAKEN = {"b": "b", "i": "iu", "u": "iu", "f": "fiu", "c": "cf"}


class InputSpec(NamedTuple):
    """What a model expects of one input."""

    shape: Shape
    dtype: str
    classes: int | None = None
    is_needed: bool = True
    """Whether the file has to hold it. Otherwise it is seeded, if absent."""

    @property
    def dynamic_axes(self) -> list[int]:
        """In the order of `Batch.lengths`."""
        axes = (axis for axis, size in enumerate(self.shape.sizes) if size is None)
        return sorted(axes, key=lambda axis: axis != self.shape.time_axis)

    @property
    def is_audio(self) -> bool:
        return is_audio(self.dtype, [size for size in self.shape.sizes if isinstance(size, int)])


class _Given(NamedTuple):
    array: Any
    lengths: list[Any]


@dataclass(frozen=True)
class GivenBatch(Batch):
    """The main batch, with the user's arrays in place of seeded ones."""

    inputs: Mapping[str, _Given] = field(default_factory=dict, compare=False)
    seeded_main: Batch | None = None

    def __str__(self) -> str:
        return f"the given inputs; {super().__str__()}"

    def holds(self, key: str) -> bool:
        return _bare(key) in self.inputs

    def seeded(self) -> Batch:
        return self.seeded_main or self

    def resized(self) -> Batch:
        # A real batch can be as long as the model or the memory allows.
        longest, own = max(self.frames), super().resized().frames
        frames = (longest // 2, longest // 2 - 5) if longest > 4 * max(self.seeded().frames) else own
        return Batch(self.name, frames + frames[1:] * (len(self.frames) == 2), self.seeded().frames_per_label)

    def lengths(self, key: str, dynamic_axes: int, audio: bool) -> list[Any]:
        return self.inputs[_bare(key)].lengths if self.holds(key) else super().lengths(key, dynamic_axes, audio)

    def data(
        self, key: str, shape: Sequence[int], dtype: str, classes: int | None, lengths: dict[int, Any], axis: int | None
    ) -> Any:
        if not self.holds(key):
            return super().data(key, shape, dtype, classes, lengths, axis)
        array, own = self.inputs[_bare(key)]
        is_alike = all(any(numpy.array_equal(item.ravel(), each) for each in own) for item in lengths.values())
        if array.shape != tuple(shape) or not is_alike:
            raise Misfit(f"the inputs give {_bare(key)!r} other lengths than an input with which it shares a dim")
        return array.copy()


def read(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise Misfit("the inputs are no .npz file; write one with numpy.savez")
        with numpy.load(path, allow_pickle=False) as stored:
            return {key: _entry(stored, key) for key in stored.files if key not in _UNUSED}
    except zipfile.BadZipFile as error:
        raise Misfit(f"the inputs are damaged: {error}") from None


def _entry(stored: Any, key: str) -> Any:
    try:
        array = stored[key]
    except ValueError:
        array = None
    if not isinstance(array, numpy.ndarray):
        raise Misfit(f"the inputs' {key!r} is no plain array; pad its sequences to one length, and save numbers")
    return array


def batch(arrays: Mapping[str, Any], specs: Mapping[str, InputSpec], seeded_main: Batch) -> GivenBatch:
    """Return the batch, or raise `Misfit` with the key that does not fit."""
    names = {
        name for key, spec in specs.items() for axis in spec.dynamic_axes for name in _lengths_keys(key, axis, spec)
    }
    for key in sorted(arrays.keys() - specs.keys() - names):
        raise Misfit(f"the inputs have {key!r}, and the config has only {', '.join(map(repr, sorted(specs)))}")
    for key in sorted(key for key in specs.keys() - arrays.keys() if specs[key].is_needed or not arrays):
        raise Misfit(f"the inputs lack {key!r}, of shape {specs[key].shape}")
    held = sorted(specs.keys() & arrays.keys(), key=lambda key: ("float" not in specs[key].dtype, key != "data", key))
    counts = {key: _sequences(key, arrays[key], specs[key]) for key in held if BATCH in specs[key].shape.sizes}
    count = next(iter(counts.values()), len(seeded_main.frames))
    for key in (key for key in counts if counts[key] != count):
        raise Misfit(f"the inputs' {key!r} has {counts[key]} sequences, and {next(iter(counts))!r} has {count}")
    inputs = {key: _given(key, arrays, specs[key], count) for key in held}
    main = next((key for key in held if inputs[key].lengths), None)
    frames = inputs[main].lengths[0] if main else numpy.resize(seeded_main.frames, count)
    frames = -(-frames // SAMPLES_PER_FRAME) if main and specs[main].is_audio else frames
    short = {key: factor for key, factor in seeded_main.frames_per_label.items() if _bare(key) not in inputs}
    return GivenBatch(MAIN_BATCH, tuple(map(int, frames)), short, inputs=inputs, seeded_main=seeded_main)


def seeded_inputs(main: Batch, keys: Sequence[str]) -> list[str]:
    """Return a phrase for `Build.not_exercised` if the user's batch lacks some of these inputs."""
    lacking = [_bare(key) for key in keys if isinstance(main, GivenBatch) and not main.holds(key)]
    return [f"real values of {', '.join(lacking)} (the inputs lack them, so they are seeded)"] if lacking else []


def _sequences(key: str, array: Any, spec: InputSpec) -> int:
    _check_shape(key, array, spec)
    return int(array.shape[spec.shape.sizes.index(BATCH)])


def _check_shape(key: str, array: Any, spec: InputSpec) -> None:
    sizes = spec.shape.sizes
    fits = array.ndim == len(sizes) and all(size in (own, None, BATCH) for size, own in zip(sizes, array.shape))
    if not fits or not array.size:
        raise Misfit(f"the inputs' {key!r} has the shape {list(array.shape)}, and the config wants {spec.shape}")


def _given(key: str, arrays: Mapping[str, Any], spec: InputSpec, count: int) -> _Given:
    """Return an input as an engine would batch it: as long as its longest sequence, and padded with zeros."""
    array, sizes = arrays[key], spec.shape.sizes
    _check_shape(key, array, spec)
    kind = "U" if spec.dtype == "string" else "f" if "float" in spec.dtype else numpy.dtype(spec.dtype).kind
    if array.dtype.kind not in _KINDS_TAKEN.get(kind, "US"):
        raise Misfit(f"the inputs' {key!r} is of type {array.dtype}, and the config wants {spec.dtype}")
    lengths = {axis: _lengths(key, arrays, spec, axis, count) for axis in spec.dynamic_axes}
    array = array[(*(slice(lengths[axis].max() if axis in lengths else None) for axis in range(array.ndim)), ...)]
    if BATCH in sizes and kind != "U":
        masks = {axis: along(item, sizes.index(BATCH), array.ndim) for axis, item in lengths.items()}
        array = numpy.where(Padded(array, [], masks).mask(), array, array.dtype.type(0))
    if spec.classes and not 0 <= array.min() <= array.max() < spec.classes:
        found = f"from {array.min()} to {array.max()}"
        raise Misfit(f"the inputs' {key!r} has labels {found}, and the config has {spec.classes} classes")
    dtype = str if kind == "U" else "float32" if spec.dtype == "bfloat16" else spec.dtype
    return _Given(array.astype(dtype), list(lengths.values()))


def _lengths(key: str, arrays: Mapping[str, Any], spec: InputSpec, axis: int, count: int) -> Any:
    size = arrays[key].shape[axis]
    name = next((name for name in _lengths_keys(key, axis, spec) if name in arrays), None)
    lengths = arrays[name] if name else numpy.full(count, size)
    if (
        lengths.shape != (count,)
        or lengths.dtype.kind not in "iu"
        or lengths.min() < 0
        or not 0 < lengths.max() <= size
    ):
        raise Misfit(f"the inputs' {name!r} has to be {count} whole numbers of at most {size}, the length of {key!r}")
    return lengths.astype(numpy.int64)


def _lengths_keys(key: str, axis: int, spec: InputSpec) -> list[str]:
    return [f"{key}:size{axis}", *(key + suffix for suffix in _LENGTHS if axis == spec.dynamic_axes[0])]


def _bare(key: str) -> str:
    return key[len("data:") :] if key.startswith("data:") else key
