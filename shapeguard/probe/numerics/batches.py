"""Makes the batches that a case runs on. They depend on the config alone, never on the revision."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Iterator, Sequence

import numpy

from ..protocol.snapshot import MAIN_BATCH
from . import seeded
from .fingerprint import Padded, along

# The longest is not the first, and no length is a usual static size.
_FRAMES = (12, 17, 7)
SEQUENCES = len(_FRAMES)
# The lengths of a dynamic axis that is not an input's first.
_FURTHER = (5, 3, 4)
# A network shortens raw audio by about this factor.
SAMPLES_PER_FRAME = 160
# Labels that are this much shorter than the input fit the output of any usual encoder.
_FRAMES_PER_LABEL = 16
_USUAL_SUBSAMPLING = (2, 3, 4, 6)

DEFAULT_STEP = 1_000_000
"""A global step past the warm-up of any schedule."""


@dataclass(frozen=True)
class Batch:
    name: str
    frames: tuple[int, ...]
    """The length of each sequence."""
    frames_per_label: dict[str, int] = field(default_factory=dict)
    """For the inputs that are shorter than the others."""
    gains: tuple[float, ...] = ()
    """A factor for the floats of each sequence."""
    is_positive: bool = False
    """Whether inputs and variables are all positive, as a logarithm or a root needs them."""

    def __str__(self) -> str:
        def listed(numbers: Sequence[float]) -> str:
            return ", ".join(f"{number:g}" for number in numbers)

        parts = [f"{listed(self.frames)} frames"]
        parts += [f"{listed(self.lengths(key, 1, False)[0])} of {key}" for key in sorted(self.frames_per_label)]
        if self.gains:
            parts.append(f"scaled by {listed(self.gains)}")
        return "; ".join([*parts, "all positive"] if self.is_positive else parts)

    def holds(self, key: str) -> bool:
        """Return whether this input is the user's own."""
        return False

    def seeded(self) -> Batch:
        """Return the main batch that there would be without the user's own."""
        return self

    def resized(self) -> Batch:
        """Return the batch with fewer and longer sequences, so that only the batch axis has both of the batch sizes."""
        return replace(self, frames=(2 * max(self.frames) + 7, max(self.frames) + 6))

    def with_short_labels(self, labels: Sequence[str]) -> Batch:
        return replace(self, frames_per_label=dict.fromkeys(labels, _FRAMES_PER_LABEL))

    def lengths(self, key: str, dynamic_axes: int, audio: bool) -> list[Any]:
        """Return the sequence lengths for each dynamic axis of an input, that of time first."""
        time = -(-numpy.array(self.frames) // self.frames_per_label.get(key, 1))
        if audio and dynamic_axes == 1:
            # Beyond the main batch, audio does not end where a frame does.
            time = time * SAMPLES_PER_FRAME + (0 if self.name == MAIN_BATCH else time * 37 % SAMPLES_PER_FRAME)
        further = numpy.resize(_FURTHER, len(self.frames)) + max(SEQUENCES - len(self.frames), 0)
        return [further if axis else time for axis in range(dynamic_axes)]

    def data(
        self, key: str, shape: Sequence[int], dtype: str, classes: int | None, lengths: dict[int, Any], axis: int | None
    ) -> Any:
        """Make an input whose batch axis is `axis`. The padding holds large numbers, which show if a layer reads it."""
        source = seeded.generator(key)
        if dtype == "string":
            return numpy.array([f"{key}-{index}" for index in range(int(numpy.prod(shape)))], object).reshape(shape)
        if dtype == "bool":
            return source.randint(0, 2, shape).astype(bool)
        if classes or "int" in dtype:
            return (source.randint(0, classes, shape) if classes else source.randint(1, 4, shape)).astype(dtype)
        values = seeded.noise(source, shape)
        if dtype.startswith("complex"):
            values = values + 1j * seeded.noise(source, shape)
        if self.is_positive:
            values = values / 4 + 0.5
        if self.gains and axis is not None:
            values = values * along(numpy.array(self.gains, numpy.float32), axis, len(shape))
        return numpy.where(Padded(values, [], lengths).mask(), values, values + 4)

    def with_labels_that_may_fit(self, labels: Sequence[str]) -> Iterator[Batch]:
        """Yield this batch with the lengths that a model may want its `labels` in, those for CTC and decoders first.

        Then come one input with a label for each frame, all of them so, and labels for each frame after subsampling.
        """
        labels = [key for key in labels if not self.holds(key)]
        short = self.with_short_labels(labels).frames_per_label
        choices = [short, *({key: short[key] for key in labels if key != framewise} for framewise in labels), {}]
        choices += [dict.fromkeys(labels, factor) for factor in _USUAL_SUBSAMPLING]
        for index, choice in enumerate(choices):
            if choice not in choices[:index]:
                yield replace(self, frames_per_label=choice)


@dataclass(frozen=True)
class FixedBatch(Batch):
    """The one batch that the user's file gives. Nothing is known of its axes, so no other can be made like it."""

    def __str__(self) -> str:
        return "the inputs of the model file"


def main(longest: int = 0) -> Batch:
    """Return the main batch, scaled so that its longest sequence has this length. 0 leaves it as it is."""
    return Batch(MAIN_BATCH, tuple(max((longest or _FRAMES[1]) * length // _FRAMES[1], 1) for length in _FRAMES))


def is_audio(dtype: str, static_sizes: Sequence[int]) -> bool:
    """Return whether an input is taken for raw audio: floats without features, or with one."""
    return dtype.startswith("float") and all(size == 1 for size in static_sizes)
