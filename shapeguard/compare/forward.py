"""Sums up the changes in a forward pass, for the code that compares the rest of the step."""

from collections.abc import Collection, Iterator, Sequence

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.measurements import Sides
from shapeguard.compare.tolerance import looseness
from shapeguard.core.change import Change
from shapeguard.core.graph import reached_from
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.snapshot import MeasurementKind


class Forward:
    def __init__(
        self, pair: SnapshotPair, changes: Sequence[Change], incomparable: Collection[str], tolerance: Tolerance
    ) -> None:
        """`incomparable` are the layers that ran on other variables or draws."""
        self.pair, self.tolerance = pair, tolerance
        self.refactored = {change.layer or "" for change in changes if change.is_refactor}
        """The inner tensors that mean something else now, without harm."""
        changes = [change for change in changes if change.level == "change"]
        self.incomparable = {*incomparable, pair.measured.step} if incomparable else set()
        self.absent = {change.layer for change in changes if change.kind == "layer"}
        """The layers that come or go, with all that was measured of them."""
        reshaped = (item for item in changes if item.kind == "params" and (item.breaks_checkpoints or not item.new))
        self.altered = {side.name for item in reshaped for side in (item.old, item.new) if side}
        """The variables that are new, gone or otherwise shaped."""
        self.origins = {item.layer or "": item.origin or "" for item in reversed(changes) if item.kind != "params"}
        self.upstream = self.downstream_of(self.origins)
        """The cause for each layer that has changed, and for each that reads such a layer."""

    def downstream_of(self, origins: dict[str, str]) -> dict[str, str]:
        """Spread each layer's origin to all that reads it. The step reads every layer."""
        reached = {name: origins[root] for name, root in reached_from(origins, self.pair.readers).items()}
        return {self.pair.measured.step: origins[min(origins, key=self.pair.rank)], **reached} if origins else {}

    def comparable(self, kind: MeasurementKind) -> Iterator[Sides]:
        for sides in self.pair.measured.of(kind):
            layer, subject = sides.either.layer, sides.either.subject
            if layer not in self.absent and layer not in self.incomparable and subject not in self.altered:
                yield sides

    def limit(self, sides: Sides) -> float:
        """Return the relative tolerance."""
        batch = sides.either.batch
        return max(self.tolerance.rtol * looseness(batch), self.pair.precision(batch))
