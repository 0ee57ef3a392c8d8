from typing import Literal

from msgspec import Struct

from shapeguard.settings.options import DEFAULT_ATOL, DEFAULT_RTOL, Kind

Level = Literal["change", "notice"]


class Change(Struct, frozen=True):
    """One typed difference between two snapshots."""

    layer: str | None
    """None for a build failure outside any layer."""
    kind: Kind
    before: str | None
    after: str | None
    """Each side as people read it. None: the layer or the variable is absent."""
    level: Level = "change"
    caused_by: str | None = None
    """For an effect, the layer of the cause that it follows from."""
    layer_class: str | None = None
    breaks_checkpoints: bool = False
    """Whether the network now needs a variable that a checkpoint from before does not hold."""
    note: str | None = None
    part: str | None = None
    """The tensor that differs, if that is not the layer's first result."""

    @property
    def origin(self) -> str | None:
        """The layer in which this change, or its cause, arises."""
        return self.caused_by or self.layer


class Tolerance(Struct, frozen=True):
    """Values agree while the root mean square of their differences is at most `atol`, plus `rtol` times their own."""

    rtol: float = DEFAULT_RTOL
    atol: float = DEFAULT_ATOL


class Selection(Struct, frozen=True):
    """Which changes the user asks about."""

    strict: bool = False
    layer: str | None = None
    kind: Kind | None = None
    tolerance: Tolerance = Tolerance()

    def counts(self, change: Change) -> bool:
        return (self.strict or change.level == "change") and self._matches(change)

    def narrow(self, changes: list[Change]) -> list[Change]:
        """The changes that match, each with its cause and that cause's other effects."""
        origins = {change.origin for change in changes if self._matches(change)}
        return [change for change in changes if change.origin in origins]

    def _matches(self, change: Change) -> bool:
        return self.layer in (None, change.layer) and self.kind in (None, change.kind)
