"""Gives each layer's tolerance on a batch, and measures how far its values are apart."""

from collections.abc import Collection, Iterator, Sequence

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.tolerance import PRECISION, looseness
from shapeguard.core.change import Change, Numbers
from shapeguard.core.comparison import LayerDistance
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.snapshot import IN_EVAL, Layer, Snapshot, Values


def on_batch(pair: SnapshotPair, batch: str, tolerance: Tolerance) -> Iterator[tuple[Layer, Values, Values, Tolerance]]:
    """Yield each layer that has values on this batch, with those before and after, and the tolerance that applies."""
    # Where half precision has rounded differently, all that reads the result is as imprecise.
    noise: dict[str, float] = {}
    for name, layer in pair.new.items():
        if sides := pair.fingerprints.get(name, {}).get(batch):
            own = PRECISION.get(layer.dtype, 0) if pair.has_half_precision(batch) else 0
            if batch.endswith(IN_EVAL):
                own = pair.precision(batch)
            precision = max([own, *(noise.get(source, 0) for source in layer.sources)])
            noise[name] = precision if sides[0] != sides[1] else 0
            yield layer, *sides, Tolerance(max(tolerance.rtol * looseness(batch), precision), tolerance.atol)


def distances(
    old: Snapshot, new: Snapshot, changes: Sequence[Change], not_compared: Collection[str], tolerance: Tolerance
) -> list[LayerDistance]:
    """Return the distance of each layer, on the batch that shows the first change in values."""
    in_values = [change for change in changes if isinstance(change.new, Numbers)]
    if not in_values:
        return []
    batch = min(in_values, key=lambda change: (change.level == "notice", bool(change.caused_by))).batch
    changed = {change.tensor for change in changes}
    found = (
        LayerDistance(layer.name, before.relative_distance(after, limits.atol), limits.rtol)
        for layer, before, after, limits in on_batch(SnapshotPair(old, new), batch, tolerance)
        # A module's input has a change of its own only if it is a cause.
        if not layer.is_input or layer.name in changed
    )
    return [item for item in found if item.layer not in not_compared]
