"""The records of a snapshot, and the notation for a tensor's shape. docs/goldens.md lists them as they are stored."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, NamedTuple

FORMAT = 2
"""The format of goldens. It also says how a snapshot is made, and the probe can still make those of format 1."""
BATCH = "B"
FINGERPRINT_SUMS = 8
MEASUREMENT_SUMS = 4
MAIN_BATCH = "main"
"""The batch whose fingerprints the layers hold."""
MEDIUM_BATCH = "medium"
"""The batch on which the labels are fitted for the further ones."""
IN_EVAL = " in eval"
"""Ends the name of a pass that runs a training step with the train flag off."""
CHANCES = "in all as the chances of the likeliest outcomes"
"""The name of the number that describes draws whose probabilities are a tensor."""
MASK = "[mask]"
"""Ends the name of the mask that Keras has attached to a tensor."""
FIELD = "field "
"""In the name of a model file's output: it is one of a named tuple, which is also listed under its position."""
ENGINE = "the engine"
"""The subject of the measurement which says that the revision's engine cannot run the step."""


def _required() -> Any:
    """Declare a field that has no default after fields that have one. Python 3.8 lacks `kw_only`."""

    def refuse() -> None:
        raise TypeError("a required field is missing")

    return field(default_factory=refuse)


class Axis(NamedTuple):
    size: int | None
    """None for a dynamic dim."""
    dim: str | None
    """Axes with equal labels are the same dim. A label means nothing in another snapshot. None means unknown."""

    @property
    def is_batch(self) -> bool:
        return self.dim == BATCH


class Shape(NamedTuple):
    """A tensor's sizes and roles, written as `[B, T, 40, F=1]`. `?` is a dynamic dim that is not the time axis."""

    sizes: tuple[int | str | None, ...]
    """BATCH for the batch axis, and None for a dynamic dim."""
    time_axis: int | None = None
    feature_axis: int | None = None

    def axis_names(self) -> list[str]:
        names = []
        for axis, size in enumerate(self.sizes):
            roles = "T" * (axis == self.time_axis) + "F" * (axis == self.feature_axis)
            text = "?" if size is None else str(size)
            names.append("T" if (roles, size) == ("T", None) else f"{roles}={text}" if roles else text)
        return names

    def __str__(self) -> str:
        return f"[{', '.join(self.axis_names())}]"


class Sparseness(NamedTuple):
    """Whether a tensor holds indices, and into how many classes."""

    is_sparse: bool
    classes: int | None = None

    def __str__(self) -> str:
        return f"sparse({self.classes or '?'})" if self.is_sparse else "dense"


class Beam(NamedTuple):
    size: int
    origin: str | None
    """The layer whose choices make the beam. None means unknown."""

    def __str__(self) -> str:
        return f"beam {self.size}" + (f" of {self.origin}" if self.origin else "") if self.size else "no beam"


NO_BEAM = Beam(0, None)


class Read(NamedTuple):
    """That a layer reads another, written as in a config."""

    source: str
    is_previous: bool
    """Whether it is read from a loop's previous step."""

    def __str__(self) -> str:
        return f"prev:{self.source}" if self.is_previous else self.source


class CodePlace(NamedTuple):
    """A class or function, by its module and its qualified name."""

    module: str
    name: str


class Seed(NamedTuple):
    """All that a variable's seeded values are made from, besides its shape."""

    stream: int
    is_scale: bool
    deviation: float | None
    """The standard deviation of a matrix. None gives values near 0 for a bias, or near 1 for a scale or a variance."""


@dataclass(frozen=True)
class Variable:
    name: str
    """The name under which a checkpoint holds it."""
    shape: tuple[int | None, ...]
    dtype: str
    trainable: bool = True
    seed: Seed | None = None
    """With `--values`, unless it keeps its initial values. It is no property of the model."""

    @property
    def sizes(self) -> tuple[int | None, ...]:
        """Its shape without the axes of size 1."""
        return tuple(size for size in self.shape if size != 1)

    @property
    def type_text(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.shape)
        dtype = "" if self.dtype == "float32" else f" {self.dtype}"
        return f"[{sizes}]{dtype}{'' if self.trainable else ' (not trainable)'}"

    def __str__(self) -> str:
        return f"{self.name} {self.type_text}"


@dataclass(frozen=True)
class Values:
    """The fingerprint of a layer's output on the seeded batch, without padding. See `numerics.fingerprint`."""

    lengths: tuple[tuple[int, ...], ...] = ()
    """For each dynamic axis: the length of each sequence, or one number for all."""
    padding: tuple[int, ...] = ()
    """For each of these axes, how far it reaches past its longest sequence. Empty if none does, and in a `Layer`."""
    count: int = _required()
    summary: tuple[float, float, float] = _required()
    """The least, the mean and the greatest of the finite numbers. It is shown, and not compared."""
    nan: int = 0
    inf: int = 0
    scale: float = _required()
    sums: tuple[float, ...] = _required()
    steps: tuple[float, ...] = ()
    """In a loop, one sum for each of the first steps."""
    seeded: tuple[str, ...] = ()
    """In format 1, the variables whose values depend on the order in which they were made, in that order."""
    varies: bool = False
    """Whether the output depends on the seed of Python's and numpy's generators."""

    def distance(self, other: Values) -> float:
        """Estimate the root mean square of the elements' differences. It is infinite if they cannot be paired."""
        if (self.count, self.nan, self.inf) != (other.count, other.nan, other.inf):
            return math.inf
        return math.dist(self.sums, other.sums) / math.sqrt(len(self.sums))

    def relative_distance(self, other: Values, atol: float = 0) -> float:
        """Return the distance beyond `atol`, as a share of the root mean square of the elements."""
        return max(self.distance(other) - atol, 0) / (max(self.scale, other.scale) or 1)


@dataclass(frozen=True)
class NotRun:
    """Why a layer has no values."""

    why: Literal["fails", "unable", "hidden", "idle"]
    """fails: it raises. unable: it or a source cannot run here. hidden: it cannot be read. idle: it has no output."""
    detail: str

    @property
    def is_harmless(self) -> bool:
        """Whether there is nothing to compare, or the enclosing layer's values cover this one."""
        return self.why in ("hidden", "idle")

    def __str__(self) -> str:
        return f"fails when run: {self.detail}" if self.why == "fails" else self.detail


NO_GRADIENT = NotRun("idle", "it gets no gradient")


@dataclass(frozen=True)
class Layer:
    name: str
    layer_class: str
    sources: tuple[str, ...] = ()
    """Every layer that this one reads. One that comes later in the snapshot is read from a loop's previous step."""
    axes: tuple[Axis, ...] = _required()
    feature_axis: int | None = None
    time_axis: int | None = None
    dtype: str = _required()
    sparse: Axis | None = None
    beam: Beam | None = None
    batch: str | None = None
    """What the batch axis is made of, such as `B*beam(3)`. None if that is unknown, or there is no batch axis."""
    variables: tuple[Variable, ...] = ()
    positional: bool = False
    """Whether the tensor has no dim tags, so that only the order of its axes gives them their meaning."""
    part_of: str | None = None
    """The parent layer, if this is one of its extra outputs or an argument that it passes to another module."""
    is_input: bool = False
    caller: str | None = None
    """For the call of a module: the layer or the step whose code calls it."""
    is_output: bool = False
    """Whether it is a result of the model, as opposed to an inner tensor or a loss."""
    needs_values: bool = False
    """Whether a snapshot without values lacks this layer."""
    shares_sources: str | None = None
    """One of `sources` that stands for all of its own. It keeps the lists of a long residual chain short."""
    values: Values | None = None
    not_run: NotRun | None = None
    """With `--values`, a layer has either `values` or this."""
    place: CodePlace | None = field(default=None, compare=False)
    """The class that implements the layer."""
    reads: tuple[Read, ...] = field(default=(), compare=False)
    """If it reads from a loop's previous step: all of `sources`, with the step of each."""

    @property
    def call(self) -> str:
        """The layer that this is an input or a further result of, or else its own name."""
        return self.name.rpartition("(")[0] if self.is_input else self.part_of or self.name

    @property
    def has_floats(self) -> bool:
        return self.dtype.startswith(("float", "bfloat", "complex"))

    @property
    def is_marked(self) -> bool:
        """Whether it is an output or a loss that the step of a module has marked, or a result that it has kept."""
        return self.layer_class in ("output", "loss", "kept") and self.name.startswith(self.layer_class + ":")

    @property
    def is_field(self) -> bool:
        """Whether it is an item of a named tuple, which is also an output under its index."""
        return self.is_marked and self.needs_values and FIELD in self.name

    @property
    def shape(self) -> Shape:
        sizes = tuple(BATCH if axis.is_batch else axis.size for axis in self.axes)
        return Shape(sizes, self.time_axis, self.feature_axis)

    @property
    def sparseness(self) -> Sparseness:
        return Sparseness(True, self.sparse.size or None) if self.sparse else Sparseness(False)


@dataclass(frozen=True)
class Distribution:
    """What a variable's initial values are drawn from."""

    family: Literal["uniform", "normal", "truncated normal", "sample"]
    """With `sample`, the other fields describe the values that were drawn. Otherwise they are exact."""
    mean: float
    deviation: float
    spread: float
    """The mean distance from the mean, in deviations. It tells the families apart."""
    count: int
    extremes: tuple[float, ...] = ()
    """A sample's least and greatest value, in deviations from its mean. Equal ones show that the draws were equal."""

    def __str__(self) -> str:
        if self.family == "uniform":
            reach = self.deviation * 3**0.5
            return f"uniform from {self.mean - reach:.4g} to {self.mean + reach:.4g}"
        family = "random" if self.family == "sample" else self.family
        return f"{family}, mean {self.mean:.4g}, deviation {self.deviation:.4g}"


MeasurementKind = Literal["values", "loss", "gradient", "backward", "state", "update", "random", "init", "params"]


@dataclass(frozen=True)
class Measurement:
    """One thing that was observed of a step, beyond the layers' values on the main batch. See docs/goldens.md."""

    layer: str
    """The layer that is responsible for it, or the name of the step."""
    kind: MeasurementKind
    subject: str = ""
    """The variable, the loss or the tensor that it is about."""
    batch: str = ""
    values: Values | None = None
    numbers: dict[str, float | None] | None = field(default=None, hash=False)
    """Single numbers by their names. None stands for NaN or infinity."""
    distribution: Distribution | None = None
    not_run: NotRun | None = None

    @property
    def fails(self) -> bool:
        return self.not_run is not None and self.not_run.why == "fails"


@dataclass(frozen=True)
class StepRun:
    """What `--values` found out about the step as a whole."""

    name: str
    """The name under which changes of the step itself are reported."""
    batches: dict[str, str]
    """A description of each batch by its name. Two snapshots are compared on the batches that they describe alike."""
    autocast: bool = False
    """Whether half precision comes from autocast, which only the main batch runs under."""
    projection: dict[str, Seed] | None = None
    """If a projection of the outputs takes the place of a loss: the seed of each output's weights."""
    outputs_by_key: bool = False
    """Whether the outputs have the keys under which the model returns them, and no names that the step has chosen."""
    vacuous: dict[str, str] | None = None
    """The layers whose numbers prove nothing on any batch, each with the reason."""
    measurements: tuple[Measurement, ...] = ()


@dataclass(frozen=True)
class Failure:
    """Why a case does not build."""

    error: str
    """The exception's type and message."""
    layer: str | None = None
    passed_over: bool = False
    """Whether the case was optional and does not exist: the file defines no network, or it lacks the mode."""
    exception: str | None = field(default=None, compare=False)
    """The name of the exception's class."""

    @property
    def is_absence(self) -> bool:
        """Whether the probe found that the config lacks something, and no code of the config or the revision raised."""
        return self.exception in ("NoSuchCase", "ProbeError")

    def __str__(self) -> str:
        return f"layer {self.layer}: {self.error}" if self.layer else self.error


@dataclass(frozen=True)
class GivenFiles:
    """The digests of the user's files on which a case is run."""

    checkpoint: str | None = None
    inputs: str | None = None


@dataclass(frozen=True)
class Snapshot:
    layers: tuple[Layer, ...] = ()
    """Sources come before the layers that read them. Extern data are layers named `data:KEY`."""
    failure: Failure | None = None
    format: int = FORMAT
    step: int | None = None
    """The global training step, if the user chose it."""
    run: StepRun | None = None
    with_values: bool = False
    """In a golden of a failure: whether values were asked for."""
    last_working: Snapshot | None = None
    """In a golden of a case that has stopped working, wholly or in a part of its step: what it gave before."""
    given: GivenFiles | None = None

    @property
    def has_values(self) -> bool:
        return self.with_values or any(layer.values or layer.not_run for layer in self.layers)

    def fails_where(self, other: Snapshot) -> bool:
        """Return whether the case, or a part of its step, fails here and works in the other snapshot."""
        if self.failure or other.failure:
            return not other.failure
        return other.has_values and bool(self._failing() - other._failing())

    def _failing(self) -> set[tuple[str, str]]:
        """Return what fails on the main batch, as layers with the kind of measurement."""
        layers = {(layer.name, "values") for layer in self.layers if layer.not_run and layer.not_run.why == "fails"}
        measured = (item for item in self.run.measurements if item.fails) if self.run else ()
        return layers | {(item.layer, item.kind) for item in measured if item.batch in ("", MAIN_BATCH)}


def as_stored(value: Any) -> Any:
    """Return a record as a golden holds it: a dict of the fields that are compared and differ from their default."""
    if is_dataclass(value):
        given = ((item, getattr(value, item.name)) for item in fields(value) if item.compare)
        stored = ((item.name, as_stored(inner)) for item, inner in given if inner != item.default)
        return {"class" if name == "layer_class" else name: inner for name, inner in stored}
    return list(map(as_stored, value)) if isinstance(value, tuple) and value and is_dataclass(value[0]) else value
