"""A change, the typed values that it holds, and the user's choice of the changes that count.

Logic reads a change's `old` and `new`. The `str` of those is its `before` and `after`, which the JSON and the API give.
The values that are not defined here are records of the snapshot: `Shape`, `Sparseness`, `Beam` and `Variable`.
"""

from typing import Any, Literal, NamedTuple, Self

from msgspec import Struct

from shapeguard.core.kinds import Kind, Tolerance
from shapeguard.probe.protocol.snapshot import CodePlace, Failure, Layer, Measurement, NotRun, Values

Level = Literal["change", "notice"]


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
    shown_sum: int | None = None
    """The index of a sum of the fingerprint to show. It differs even if the numbers have only changed places."""

    def __str__(self) -> str:
        values, (low, mean, high) = self.values, self.values.summary
        parts = [f"{values.count} numbers from {low:g} to {high:g}", f"mean {mean:g}"]
        parts += [f"{number} {what}" for number, what in ((values.nan, "NaN"), (values.inf, "infinite")) if number]
        if self.shown_sum is not None:
            parts.append(f"fingerprint {values.sums[self.shown_sum]:.6g}")
        return ", ".join(parts)


class Padding(NamedTuple):
    """The sizes of a tensor's dynamic axes, given as their longest sequence and the positions past it."""

    values: Values

    def __str__(self) -> str:
        padding = self.values.padding or (0,) * len(self.values.lengths)
        sizes = (
            f"{max(axis) + excess} positions for at most {max(axis)}"
            for axis, excess in zip(self.values.lengths, padding, strict=False)
        )
        return "; ".join(sizes)


class Measured(NamedTuple):
    """One side of a change in a loss, a gradient, an update, a draw, state or initial values."""

    subject: str
    measurement: Measurement | None
    shown_numbers: tuple[str, ...] = ()
    """The names of the single numbers that differ."""
    shown_sum: int | None = None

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
            fixed = f", and a fixed part with fingerprint {item.values.sums[0]:.4g}" if item.values else ""
            text = f"{item.distribution}{fixed}"
        elif item.values and item.kind in ("state", "update"):
            text = f"moves by {Numbers(item.values, self.shown_sum)}"
        else:
            text = str(Numbers(item.values, self.shown_sum) if item.values else item.not_run or "saved")
        return f"{self.subject}: {text}" if self.subject else text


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

    @classmethod
    def in_layer(cls, layer: Layer, kind: Kind, old: object, new: object, **details: Any) -> Self:
        return cls(layer.name, kind, old, new, layer_class=layer.layer_class, place=layer.place, **details)

    @property
    def before(self) -> str | None:
        return None if self.old is None else str(self.old)

    @property
    def after(self) -> str | None:
        return None if self.new is None else str(self.new)

    @property
    def origin(self) -> str | None:
        """The layer in which this change, or its cause, arises."""
        return self.caused_by or self.layer

    @property
    def key(self) -> ChangeKey:
        layer = None if self.kind == "build" else self.layer
        return ChangeKey(layer, self.kind, self.level, isinstance(self.old, RunState))


class Selection(NamedTuple):
    """Which changes the user asks about."""

    strict: bool = False
    layer: str | None = None
    kind: Kind | None = None
    tolerance: Tolerance = Tolerance()

    def counts(self, change: Change) -> bool:
        return (self.strict or change.level == "change") and self._matches(change)

    def narrow(self, changes: list[Change]) -> list[Change]:
        """Return the changes that match, each with its cause and that cause's other effects."""
        origins = {change.origin for change in changes if self._matches(change)}
        return [change for change in changes if change.origin in origins]

    def _matches(self, change: Change) -> bool:
        return self.layer in (None, change.layer) and self.kind in (None, change.kind)
