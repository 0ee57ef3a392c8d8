"""The request for an inspection, which compares two revisions element by element, and what it finds.

It takes two jobs. The first runs the old revision, and writes its tensors into a folder. The second runs the new one,
compares each layer's tensor with the old one, and then puts the old one in its place. So each layer is judged on the
same inputs.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, Sequence

from .snapshot import MEASUREMENT_SUMS, Values


@dataclass(frozen=True)
class Scope:
    """The part of the step that a further build needs. The forward passes on the main batch are always run."""

    passes: Sequence[str] = ()
    """The further ones."""
    kinds: Sequence[str] = ()
    """The kinds of change to show. `gradient`, `update` and `init` take further work."""

    def needs(self, kind: str) -> bool:
        # An update is made where there are gradients. Which further passes there are can depend on those too.
        return kind in self.kinds or (kind == "gradient" and bool(self.passes or "update" in self.kinds))


@dataclass(frozen=True)
class Inspection:
    reference: str | None
    """In the second job, a digest of the old side's build. None in the first."""
    passes: Sequence[str] = ()
    """The passes to compare layer by layer."""
    fingerprints: Sequence[Sequence[float]] = ()
    """The `mark_of` each further tensor to compare, such as a gradient. Both jobs list them in the same order."""
    traced_layers: Sequence[str] = ()
    """The layers whose calls of functions are recorded."""
    spared_layers: Sequence[Sequence[str]] = ()
    """In the second job, for each further run the layers that keep their own tensors, as they may be refactored."""
    renamed_layers: Sequence[tuple[str, str]] = ()
    """In the first job, the new name for each old one."""
    outputs: Sequence[str] = ()
    output_pass: str = ""
    """The layers to compare after one of the `passes` has run from end to end, with no tensor replaced."""
    rtol: float = 0.0
    atol: float = 0.0


def mark_of(values: Values) -> tuple[float, ...]:
    """Return the numbers by which a tensor is recognised when it is computed again."""
    return (values.count, *values.sums[:MEASUREMENT_SUMS])


class Element(NamedTuple):
    """One element before and after. None stands for NaN or infinity."""

    position: tuple[int, ...]
    step: int | None
    """The step of its loop."""
    old: float | None
    new: float | None

    @property
    def absolute(self) -> float | None:
        return None if self.old is None or self.new is None else abs(self.new - self.old)

    @property
    def relative(self) -> float | None:
        return self.absolute / abs(self.old) if self.absolute is not None and self.old else None


@dataclass(frozen=True)
class Difference:
    """How two tensors of one shape differ, without their padding."""

    differing: int
    """How many elements are outside the tolerance."""
    count: int
    distance: float
    scale: float
    """The root mean squares of the differences and of the elements, as a fingerprint estimates them."""
    most_absolute: Element
    most_relative: Element
    first_step: int = 0
    """In a loop, the first step with an element that is outside the tolerance."""


@dataclass(frozen=True)
class Replayed:
    """One layer in one pass, on the inputs that it had at the old revision."""

    layer: str
    batch: str
    difference: Difference | None
    """None if all elements are equal."""
    is_replaced: bool
    """Whether its readers got the old tensor."""
    run: int = 0
    """The runs with `spared_layers` count from 1."""


@dataclass(frozen=True)
class OutputDifference:
    difference: Difference | None
    """None if all elements are equal."""
    positions: int = 0
    other_choices: int = 0
    """For scores along a feature axis: how many vectors there are, and how many have their maximum elsewhere now."""


class Function(NamedTuple):
    name: str
    """With its module and class."""
    file: str
    """Relative to the folder that it is imported from."""
    line: int


@dataclass(frozen=True)
class FunctionCall:
    """A call that has computed tensors."""

    layer: str
    batch: str
    function: Function
    settings: str
    """A text for its arguments other than tensors."""
    arguments: tuple[Values, ...]
    lengths: tuple[tuple[int, ...], ...]
    """The sequence lengths of each dynamic dim in its arguments. They are empty where they were never computed."""
    results: tuple[Values, ...]
    has_closure: bool
    """Whether the function or one of its arguments has captured variables, which are not recorded."""


@dataclass(frozen=True)
class Findings:
    """The result of either job. Only the second has `replayed`, `differences` and `outputs`."""

    replayed: tuple[Replayed, ...] = ()
    differences: tuple[Difference | None, ...] = ()
    """One for each of the `fingerprints`."""
    outputs: dict[str, OutputDifference] = field(default_factory=dict)
    calls: tuple[FunctionCall, ...] = ()
    """In the order in which they return."""
    functions: dict[str, list[Function]] = field(default_factory=dict)
    """All functions that each traced layer has run, without those of the layers inside it."""
