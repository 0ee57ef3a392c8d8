"""Works out what becomes of a model's outputs and of its loss on the main batch, from end to end."""

from collections.abc import Iterator

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.impact import differs_in
from shapeguard.compare.measurements import MeasurementPairs
from shapeguard.core.comparison import OutputEffect
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.snapshot import IN_EVAL, MAIN_BATCH, Snapshot, StepRun


def inference_pass(run: StepRun) -> str:
    """Return the pass that runs the main batch with the train flag off."""
    return MAIN_BATCH + IN_EVAL if MAIN_BATCH + IN_EVAL in run.batches else MAIN_BATCH


def effects(before: Snapshot, after: Snapshot, tolerance: Tolerance) -> Iterator[OutputEffect]:
    """Yield an item for each output that both sides have computed. `before` has the new names."""
    if not (before.run and after.run):
        return
    pair, batch = SnapshotPair(before, after), inference_pass(after.run)
    for name in (layer.name for layer in after.layers if layer.is_output):
        if sides := pair.fingerprints.get(name, {}).get(batch):
            yield OutputEffect(name, differs_in(pair, name, batch, tolerance), sides[0].relative_distance(sides[1]))


def total_loss(before: Snapshot, after: Snapshot) -> tuple[float | None, float | None] | None:
    """Return the loss that training minimises on the two sides, if both have one."""
    for sides in MeasurementPairs(before.run, after.run).of("loss"):
        old, new = sides.numbers
        if after.run and inference_pass(after.run) != sides.either.batch == MAIN_BATCH and "total" in old.keys() & new:
            return old["total"], new["total"]
    return None
