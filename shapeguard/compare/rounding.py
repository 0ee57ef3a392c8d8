"""Decides when a case's numbers are judged by a run in float64, in which rounding no longer shows."""

from shapeguard.compare import tolerance as within
from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.renames import Renames
from shapeguard.core.change import Change, RunState
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.snapshot import Snapshot

_MOST_ROUNDING = 0.05
# One side may lose this many times more digits than the other. Beyond that, the precision itself has changed.
_ERROR_RATIO = 30


def may_be_rounding(change: Change, after: Snapshot) -> bool:
    """Return whether a cause is worth a run in float64: it is small, or it is in integers, which rounding can flip."""
    if change.kind not in ("values", "lengths", "loss", "gradient", "state", "random") or isinstance(
        change.old, RunState
    ):
        return False
    has_integers = any(layer.name == change.tensor and "int" in layer.dtype for layer in after.layers)
    return has_integers or (change.distance is not None and change.distance < _MOST_ROUNDING)


def rounds_alike(usual: tuple[Snapshot, Snapshot], precise: tuple[Snapshot, Snapshot], tolerance: Tolerance) -> bool:
    """Return whether both sides are about equally far from their runs in float64, and those hold all that they hold."""
    if any(_contents(one) != _contents(other) for one, other in zip(usual, precise, strict=True)):
        return False
    old, new = (SnapshotPair(*runs).fingerprints for runs in zip(usual, precise, strict=True))
    names = Renames(*usual).layers
    floats = {layer.name for layer in usual[1].layers if "float" in layer.dtype}
    for name, batches in old.items():
        others = new.get(names.get(name, name), {}) if names.get(name, name) in floats else {}
        for batch in batches.keys() & others.keys():
            low, high = sorted(within.distance(*side[batch], tolerance.atol) for side in (batches, others))
            if high > _ERROR_RATIO * low + tolerance.rtol * within.looseness(batch):
                return False
    return True


def _contents(snapshot: Snapshot) -> object:
    """Return what was measured, and how much of it is not finite."""
    measured = [(item.layer, item.kind, item.subject, item.batch, item.values) for item in snapshot.run.measurements]  # type: ignore[union-attr]
    measured += [(layer.name, "values", "", "", layer.values) for layer in snapshot.layers]
    return [(*key, values and (values.nan, values.inf)) for *key, values in measured]
