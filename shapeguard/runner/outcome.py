"""What comes of trying a case at a revision. The three kinds of failure are three types."""

from msgspec import Struct

from shapeguard.snapshot import Snapshot


class Export(Struct, frozen=True):
    """A config's parts as Python literals: see `probe.export`."""

    network: str
    data: str
    definitions: list[str]
    settings: str = "{}"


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
    behavior_versions: tuple[int, int] | None = None
    """The config's, and the newest that the revision knows."""


class Untestable(Struct, frozen=True):
    """The revision cannot be imported."""

    reason: str


class Unfinished(Struct, frozen=True):
    """We or the environment failed. Never cached, never recorded, never blamed on a commit."""

    reason: str


Outcome = Build | Untestable | Unfinished
