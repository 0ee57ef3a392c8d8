"""What comes of trying a case at a revision. The three kinds of failure are three types."""

from typing import Literal

from msgspec import Struct

from shapeguard.probe.protocol.snapshot import Snapshot, Values
from shapeguard.settings.project import Law


class Export(Struct, frozen=True):
    """A config's parts as Python literals: see `probe.netdict.export`."""

    network: str
    data: str
    definitions: list[str]
    settings: str = "{}"


class Trial(Struct, frozen=True):
    """One law, tried on one layer."""

    layer: str
    layer_class: str
    law: Law
    outcome: Literal["holds", "violated", "not_tried"]
    message: str
    results: tuple[str, ...]
    """For a violation, the two that should agree."""
    remedy: str | None
    handling: dict[str, str]
    """For `out_type`: whether the layer `applies`, `checks` or `ignores` each option."""
    numbers: tuple[tuple[str, str, Values], ...]
    """For each variant of the layer: its inputs, its dtype, and values that have yet to be compared."""


class Build(Struct, frozen=True):
    """The case built, or the config failed: a result either way."""

    snapshot: Snapshot
    stand_ins: tuple[str, ...] = ()
    seconds: float = 0.0
    line: int | None = None
    """For a failure, the config's line."""
    hint: str | None = None
    traceback: str | None = None
    inputs: dict[str, str] = {}
    export: Export | None = None
    trials: tuple[Trial, ...] = ()
    signatures: dict[str, tuple[list[str], list[str]]] = {}
    """For each layer, the dims that it consumes and those that it produces."""
    footprint: dict[str, list[str]] | None = None
    """For each of the revision's files, the functions that were executed: see `probe.footprint`."""
    behavior_versions: tuple[int, int] | None = None
    """The config's, and the newest that the revision knows."""


class Untestable(Struct, frozen=True):
    """The revision cannot be imported."""

    reason: str


class Unfinished(Struct, frozen=True):
    """We or the environment failed. Never cached, never recorded, never blamed on a commit."""

    reason: str


Outcome = Build | Untestable | Unfinished
