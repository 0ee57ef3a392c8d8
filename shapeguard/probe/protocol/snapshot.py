"""What a case builds to: plain, frozen data."""

from typing import Literal

from msgspec import Struct, field

BATCH = "B"


class Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Base of everything that is kept on disk."""


class Axis(Record, frozen=True, array_like=True):
    size: int | None
    """None for a dynamic dim."""
    dim: str | None
    """Axes with equal labels are the same dim. A label means nothing in another snapshot. None: unknown."""

    @property
    def is_batch(self) -> bool:
        return self.dim == BATCH


class Beam(Record, frozen=True, array_like=True):
    size: int
    origin: str | None
    """The layer whose choices make the beam. None: unknown."""


class Variable(Record, frozen=True):
    name: str
    """As a checkpoint holds it."""
    shape: tuple[int | None, ...]
    dtype: str
    trainable: bool = True


class Values(Record, frozen=True, kw_only=True):
    """What a layer gave on the seeded input, less the padding. `probe.fingerprint` says how it is made."""

    lengths: tuple[tuple[int, ...], ...] = ()
    """For each dynamic axis: the length of each sequence, or one number for all."""
    count: int
    summary: tuple[float, float, float]
    """The least, the mean and the greatest of the finite numbers. It is shown, and not compared."""
    nan: int = 0
    inf: int = 0
    scale: float
    sums: tuple[float, ...]
    steps: tuple[float, ...] = ()
    """In a loop, one sum for each of the first steps."""
    seeded: tuple[str, ...] = ()
    """The variables whose values depend on the order in which they were made, in that order."""
    varies: bool = False
    """It gives other numbers under another seed of Python's and numpy's generators."""


class NotRun(Record, frozen=True):
    why: Literal["fails", "unable", "hidden", "idle"]
    """The layer raises; it or its source cannot run here; it runs but cannot be read; there is nothing to compare."""
    detail: str


class Layer(Record, frozen=True, kw_only=True):
    name: str
    layer_class: str = field(name="class")
    sources: tuple[str, ...] = ()
    """Every layer that this one reads. One that comes later in the snapshot is read from the previous step."""
    axes: tuple[Axis, ...]
    feature_axis: int | None = None
    time_axis: int | None = None
    dtype: str
    sparse: Axis | None = None
    beam: Beam | None = None
    batch: str | None = None
    """What the batch axis is made of, such as `B*beam(3)`. None: unknown, or there is no batch axis."""
    variables: tuple[Variable, ...] = ()
    positional: bool = False
    """The tensor has no dim tags, so that the order of its axes is all that gives them their meaning."""
    part_of: str | None = None
    """For a layer's further result, or an input that its code hands to another: that layer."""
    is_input: bool = False
    values: Values | None = None
    not_run: NotRun | None = None
    """With `--values`, a layer has one of these two."""


class Failure(Record, frozen=True):
    error: str
    """The exception's type and the start of its message."""
    layer: str | None = None
    passed_over: bool = False
    """The case was only tried on the chance that it exists: the file is no network, or it cannot search."""


class Snapshot(Record, frozen=True):
    layers: tuple[Layer, ...] = ()
    """Sources come before the layers that read them. Extern data are layers named `data:KEY`."""
    failure: Failure | None = None

    @property
    def passed_over(self) -> bool:
        return self.failure is not None and self.failure.passed_over
