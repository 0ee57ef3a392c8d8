"""Works out what a case's changes mean for its checkpoint, its inference and its training."""

from collections.abc import Iterator, Sequence
from itertools import filterfalse

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.refactors import is_small_edit
from shapeguard.compare.tolerance import PRECISION, agree, looseness
from shapeguard.core.case import Mode
from shapeguard.core.change import Change, Keys, Measured, RunState
from shapeguard.core.comparison import Gap, Impact
from shapeguard.core.graph import reached_from
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.snapshot import IN_EVAL, MAIN_BATCH, Snapshot, Variable

# A small edit is no rounding. So outputs and gradients differ from this share of the tolerance on, beside one.
_DILUTED = 0.1
_OF_TRAINING = "gradient", "update", "init"
_OF_THE_MODE = "state", "random"
"""These kinds affect training in a pass that trains, and inference in any other."""


def impact(
    before: Snapshot, after: Snapshot, mode: Mode, changes: Sequence[Change], gaps: Sequence[Gap], tolerance: Tolerance
) -> Impact:
    """Return the impact of all of a case's changes. `before` has the new names."""
    trains, changes = mode == "train", [change for change in changes if change.level == "change"]
    if before.failure or after.failure:
        differs = True if changes else None
        return Impact(training=differs) if trains else Impact(inference=differs)
    pair, unread = SnapshotPair(before, after), {gap.layer for gap in gaps if not gap.harmless}

    def is_inference(batch: str) -> bool:
        return not trains or batch.endswith(IN_EVAL)

    outputs = [name for name in pair.position if all(side.is_output for side in pair.sides(name))]
    differing = dict(_differing_passes(pair, changes, tolerance))
    failures = [change for change in changes if isinstance(change.old, RunState) and change.kind == "values"]
    others = [*failures, *(change for change in changes if change.kind in _OF_THE_MODE)]
    compared = any(is_inference(batch) for name in outputs for batch in pair.fingerprints.get(name, ()))
    inference = _known(
        any(is_inference(batch) for name in outputs for batch in differing.get(name, ()))
        or any(is_inference(change.batch) for change in others)
        or any(change.kind in ("layer", "dtype") and change.tensor in outputs for change in changes),
        compared and not failures and unread.isdisjoint(outputs) and not _reaches_only_integers(pair, changes, outputs),
    )
    has_gradients = any(all(sides) and not sides.not_run for sides in pair.measured.of("gradient"))
    losses = {sides.either.layer for sides in pair.measured.of("loss")}
    trained_on = pair.upstream_of(losses | pair.projected_outputs) if changes else set()
    results = [name for name in differing if name in losses or (name in outputs and (name in trained_on or not losses))]
    training = _known(
        (trains and any(_differs_in_training(differing[name], name in losses) for name in results))
        or any(not is_inference(change.batch) for change in others)
        or any(_affects_training(change, bool(inference)) for change in changes)
        or (any(_small_edits(changes)) and _gradients_differ_slightly(pair, tolerance)),
        has_gradients and not unread,
    )
    # Format 1 has no aliases.
    return Impact(_known(any(map(_affects_checkpoint, changes)), before.format > 1), inference, training)


def _reaches_only_integers(pair: SnapshotPair, changes: Sequence[Change], outputs: list[str]) -> bool:
    """Return whether other numbers lead to outputs such as an argmax, which can agree on our batches by chance."""
    changed, small = {change.tensor for change in changes if change.kind == "values"}, _small_edits(changes)

    def agrees(name: str) -> bool:
        return name not in changed and name in pair.fingerprints and pair.layer(name).has_floats

    # A large difference has ended in a reader whose floats agree. A small one may only be diluted there.
    readers = (reader for name in changed for reader in pair.readers.get(name, ()))
    reached = {*changed, *reached_from([*small, *filterfalse(agrees, readers)], pair.readers if changes else {})}
    layers = [pair.layer(name) for name in outputs if name in reached]
    return bool(layers) and not any(layer.has_floats for layer in layers)


def _known(is_affected: bool, is_compared: bool) -> bool | None:
    return True if is_affected else False if is_compared else None


def _differing_passes(
    pair: SnapshotPair, changes: Sequence[Change], tolerance: Tolerance
) -> Iterator[tuple[str, list[str]]]:
    """Yield each changed tensor with the passes in which its numbers differ. A change of its tags alone has none."""
    diluted = {name for name in reached_from(_small_edits(changes), pair.readers) if pair.layer(name).is_output}
    for name in {*(change.tensor for change in changes), *diluted} & pair.fingerprints.keys():
        limits = Tolerance(tolerance.rtol * _DILUTED, tolerance.atol) if name in diluted else tolerance
        yield name, [batch for batch in pair.fingerprints[name] if differs_in(pair, name, batch, limits)]


def _small_edits(changes: Sequence[Change]) -> list[str]:
    return [change.tensor for change in changes if change.kind == "values" and is_small_edit(change)]


def _gradients_differ_slightly(pair: SnapshotPair, tolerance: Tolerance) -> bool:
    on_main = (sides for sides in pair.measured.of("gradient") if sides.either.batch == MAIN_BATCH and all(sides))
    rtol = max(tolerance.rtol * _DILUTED, pair.precision(MAIN_BATCH))
    return any(sides.values_differ(rtol, tolerance.atol) for sides in on_main)


def differs_in(pair: SnapshotPair, name: str, batch: str, tolerance: Tolerance) -> bool:
    """Return whether a tensor's numbers or lengths differ in one pass."""
    old, new = pair.fingerprints[name][batch]
    is_rounded = batch.startswith(MAIN_BATCH) and pair.measured.autocast
    precision = pair.precision(batch) if is_rounded or pair.new[name].dtype in PRECISION else 0
    limit = tolerance.atol + max(tolerance.rtol * looseness(batch), precision) * max(old.scale, new.scale)
    return (old.lengths, old.padding) != (new.lengths, new.padding) or not agree(old, new, limit)


def _differs_in_training(passes: list[str], is_loss: bool) -> bool:
    """Return whether a pass with the train flag on differs. A layer's main fingerprint covers the flag off too."""
    is_ambiguous = is_loss or MAIN_BATCH + IN_EVAL in passes
    return any(not name.endswith(IN_EVAL) and not (name == MAIN_BATCH and is_ambiguous) for name in passes)


def _affects_checkpoint(change: Change) -> bool:
    old, new = change.old, change.new
    if isinstance(old, Variable) and isinstance(new, Variable):
        return (old.shape, old.dtype) != (new.shape, new.dtype)
    return change.kind == "params"


def _affects_training(change: Change, affects_inference: bool) -> bool:
    if change.kind == "params" and not isinstance(change.new, Keys | Measured | RunState):
        return any(side.trainable for side in (change.old, change.new) if side)
    if change.kind == "loss":
        # A loss in eval follows from other outputs. Without those, it is the score that training goes by.
        return not (change.batch.endswith(IN_EVAL) and affects_inference)
    return change.kind in _OF_TRAINING or (change.kind == "layer" and change.layer_class == "loss")
