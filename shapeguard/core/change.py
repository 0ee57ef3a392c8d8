"""A change, the typed values that it holds, and the user's choice of the changes that count.

Logic reads a change's `old` and `new`. The `str` of those is its `before` and `after`, which the JSON and the API give.
The values that are not defined here are records of the snapshot: `Shape`, `Sparseness`, `Beam` and `Variable`.
"""

import math
from typing import Any, Literal, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from shapeguard.core.kinds import Kind, Tolerance
from shapeguard.probe.protocol.inspection import Difference, Function
from shapeguard.probe.protocol.snapshot import CodePlace, Failure, Layer, Measurement, NotRun, Values

Level = Literal["change", "notice"]
_MOST_KEYS = 4


class BuildState(NamedTuple):
    failure: Failure | None

    def __str__(self) -> str:
        return f"fails: {self.failure.error}" if self.failure else "builds"


class RunState(NamedTuple):
    failure: NotRun | None

    def __str__(self) -> str:
        return str(self.failure or "runs")


class Lengths(NamedTuple):
    by_axis: tuple[tuple[int, ...], ...]

    def __str__(self) -> str:
        return "; ".join(", ".join(map(str, axis)) for axis in self.by_axis) or "no dynamic axis"


class Numbers(NamedTuple):
    values: Values

    def __str__(self) -> str:
        values, (low, mean, high) = self.values, self.values.summary
        parts = [f"{values.count} numbers from {low:g} to {high:g}", f"mean {mean:g}"]
        parts += [f"{number} {what}" for number, what in ((values.nan, "NaN"), (values.inf, "infinite")) if number]
        return ", ".join(parts)


class Padding(NamedTuple):
    """The sizes of a tensor's dynamic axes, given as their longest sequence and the positions past it."""

    values: Values

    def __str__(self) -> str:
        padding = self.values.padding or (0,) * len(self.values.lengths)
        sizes = (
            f"padded to {max(axis) + excess}, the longest sequence has {max(axis)}"
            for axis, excess in zip(self.values.lengths, padding, strict=False)
        )
        return "; ".join(sizes)


class Measured(NamedTuple):
    """One side of a change in a loss, a gradient, an update, a draw, state or initial values."""

    subject: str
    measurement: Measurement | None
    shown_numbers: tuple[str, ...] = ()
    """The names of the single numbers that differ."""

    @property
    def values(self) -> Values | None:
        """The fingerprint, if that is what differs."""
        item = self.measurement
        return item.values if item and not (self.shown_numbers or item.distribution) else None

    def __str__(self) -> str:
        item = self.measurement
        if item is None:
            text = "none"
        elif item.numbers and (self.shown_numbers or not item.values):
            shown = ((key, item.numbers[key]) for key in self.shown_numbers or item.numbers if key in item.numbers)
            numbers = [(key, "not finite" if number is None else f"{number:.7g}") for key, number in shown]
            text = ", ".join(
                f"{number} {'numbers ' * (key == 'drawn')}{key}" if item.kind == "random" else f"{key} {number}"
                for key, number in numbers
            )
        elif item.distribution:
            fixed = f", and a fixed part of {Numbers(item.values)}" if item.values else ""
            text = f"{item.distribution}{fixed}"
        elif item.values and item.kind in ("state", "update"):
            text = f"moves by {Numbers(item.values)}"
        else:
            text = str(Numbers(item.values) if item.values else item.not_run or "saved")
        return f"{self.subject}: {text}" if self.subject else text


class Keys(NamedTuple):
    """One side of a rename: keys of the checkpoint, or the name of a module that has none."""

    names: tuple[str, ...]

    def __str__(self) -> str:
        more = f" and {len(self.names) - _MOST_KEYS} more" if len(self.names) > _MOST_KEYS else ""
        return ", ".join(self.names[:_MOST_KEYS]) + more


class LayerAxis(NamedTuple):
    layer: Layer
    axis: int | None
    """None stands for the sparse dim."""

    def __str__(self) -> str:
        names = [name + "*" if axis == self.axis else name for axis, name in enumerate(self.layer.shape.axis_names())]
        return f"{self.layer.name} " + (str(self.layer.sparseness) if self.axis is None else f"[{', '.join(names)}]")


class DimRelation(NamedTuple):
    """Whether two axes are the same dim."""

    is_same: bool
    axes: tuple[LayerAxis, LayerAxis]
    meet_in: str
    """The first layer that has both. Later layers only pass the dim on."""

    def __str__(self) -> str:
        return f"{'one dim' if self.is_same else 'two dims'}: {self.axes[0]} and {self.axes[1]}"


class ChangeKey(NamedTuple):
    """What makes a change the same one, between whichever two revisions it is seen."""

    layer: str | None
    kind: Kind
    level: Level
    is_run_failure: bool
    """A layer that fails when it is run cannot show whether its values have changed."""


class Change(Struct, frozen=True):
    """One typed difference between two snapshots."""

    layer: str | None
    """None for a build failure outside any layer."""
    kind: Kind
    old: Any
    new: Any
    """None means that the layer or the variable is absent."""
    level: Level = "change"
    caused_by: str | None = None
    """For an effect, the layer of the cause that it follows from."""
    layer_class: str | None = None
    breaks_checkpoints: bool = False
    """Whether the network now needs a variable that a checkpoint from before does not hold."""
    note: str | None = None
    part: str | None = None
    """The tensor that differs, if that is not the layer's first result."""
    place: CodePlace | None = None
    """The code that implements the layer."""
    batch: str = ""
    """The pass that shows it, if a run does."""
    is_refactor: bool = False
    """Whether it is a notice only because a call around it gives the same results."""
    is_slight: bool = False
    """Whether it is inside the tolerance, and counts because what follows from it is not."""
    difference: Difference | None = None
    """For a cause in numbers, if both revisions could be run: how the elements differ."""
    function: str | None = None
    file: str | None = None
    line: int | None = None
    """For a cause, where it is known: the function in which it arises, and its first edited line or else its first."""

    @classmethod
    def in_layer(cls, layer: Layer, kind: Kind, old: object, new: object, **details: Any) -> Self:
        return cls(layer.name, kind, old, new, layer_class=layer.layer_class, place=layer.place, **details)

    def in_function(self, function: Function | None) -> Self:
        return replace(self, function=function.name, file=function.file, line=function.line) if function else self

    @property
    def before(self) -> str | None:
        return None if self.old is None else str(self.old)

    @property
    def after(self) -> str | None:
        return None if self.new is None else str(self.new)

    @property
    def renamed(self) -> dict[str, str] | None:
        """For a rename, the new name for each old one."""
        return dict(zip(self.old.names, self.new.names, strict=True)) if isinstance(self.new, Keys) else None

    @property
    def origin(self) -> str | None:
        """The layer in which this change, or its cause, arises."""
        return self.caused_by or self.layer

    @property
    def tensor(self) -> str:
        """The name of the layer, or of its part that differs."""
        return self.part or self.layer or ""

    @property
    def distance(self) -> float | None:
        """For a change in numbers, an estimate of how much they differ, as a share of their size."""
        if isinstance(self.new, Measured) and self.new.shown_numbers and self.old.measurement and self.new.measurement:
            sides = (side.numbers or {} for side in (self.old.measurement, self.new.measurement))
            pairs = zip(*([side.get(key) for key in self.new.shown_numbers] for side in sides), strict=True)
            return max(abs(new - old) / max(abs(old), abs(new)) if old and new else math.inf for old, new in pairs)
        old, new = (side.values if isinstance(side, Numbers | Measured) else None for side in (self.old, self.new))
        return old.relative_distance(new) if old and new else None

    @property
    def key(self) -> ChangeKey:
        layer = None if self.kind == "build" else self.layer
        # Whether a refactor counts depends on what else has changed, and it is the same change either way.
        return ChangeKey(layer, self.kind, "change" if self.is_refactor else self.level, isinstance(self.old, RunState))


class Selection(NamedTuple):
    """Which changes the user asks about."""

    strict: bool = False
    layer: str | None = None
    kind: Kind | None = None
    tolerance: Tolerance = Tolerance()
    impact: bool = False
    """Whether to count only the changes of a case that has an impact."""

    def counts(self, change: Change) -> bool:
        return (self.strict or change.level == "change") and self._matches(change)

    def narrow(self, changes: list[Change]) -> list[Change]:
        """Return the changes that match, each with its cause and that cause's other effects."""
        origins = {change.origin for change in changes if self._matches(change)}
        return [change for change in changes if change.origin in origins]

    def _matches(self, change: Change) -> bool:
        return self.layer in (None, change.layer) and self.kind in (None, change.kind)
