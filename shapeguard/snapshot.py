"""What a case builds to: plain, frozen data."""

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
