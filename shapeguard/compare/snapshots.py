"""The comparator: it finds the structural changes, marks their effects, and adds those that a run shows."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Iterable

from shapeguard.compare import kinds, parts, refactors
from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.causes import mark_effects
from shapeguard.compare.forward import Forward
from shapeguard.compare.renames import Renames
from shapeguard.compare.same_inputs import SameInputs
from shapeguard.compare.training import training_changes
from shapeguard.compare.values import reseeded, slight_change, value_changes
from shapeguard.core.change import BuildState, Change
from shapeguard.core.kinds import KINDS, Tolerance
from shapeguard.probe.protocol.inspection import Replayed
from shapeguard.probe.protocol.snapshot import Snapshot

_FINDERS = [
    importlib.import_module(f"{kinds.__name__}.{item.name}").find for item in pkgutil.iter_modules(kinds.__path__)
]
_DEFAULT_TOLERANCE = Tolerance()


def compare(
    before: Snapshot, after: Snapshot, tolerance: Tolerance = _DEFAULT_TOLERANCE, replayed: Iterable[Replayed] = ()
) -> list[Change]:
    """Return every change, in the order of the layers. A case that fails on both sides has none.

    If a golden's failure is mended, the changes since the case last worked follow. `replayed` is from an inspection.
    """
    changes = _compare(dataclasses.replace(before, last_working=None), after, tolerance, replayed)
    if before.last_working and before.fails_where(after):
        known = {change.key for change in changes}
        changes += (change for change in _compare(before.last_working, after, tolerance) if change.key not in known)
    return changes


def _compare(
    before: Snapshot, after: Snapshot, tolerance: Tolerance, replayed: Iterable[Replayed] = ()
) -> list[Change]:
    if before == after or (before.failure and after.failure):
        return []
    if failure := before.failure or after.failure:
        states = BuildState(before.failure), BuildState(after.failure)
        layer = next((item for item in (*before.layers, *after.layers) if item.name == failure.layer), None)
        return [Change.in_layer(layer, "build", *states) if layer else Change(failure.layer, "build", *states)]
    renames = Renames(before, after)
    pair = SnapshotPair(*parts.without_one_sided_inputs(renames.applied(), after))
    changes = [change for find in _FINDERS for change in find(pair)]
    changes.sort(key=lambda change: (pair.position[change.layer or ""], KINDS.index(change.kind)))
    changes = mark_effects(changes, pair)
    if pair.measured.shares_main_batch:
        changes = _with_run(pair, changes, SameInputs(pair, replayed, tolerance), tolerance)
    changes += renames.changes()
    changes.sort(key=lambda change: pair.rank(change.layer))
    return parts.attribute_to_parent_layer(changes, pair)


def _with_run(
    pair: SnapshotPair, structural: list[Change], same_inputs: SameInputs, tolerance: Tolerance
) -> list[Change]:
    """Add the changes that a run shows, and turn those that it shows to be harmless into notices."""
    incomparable = reseeded([(item.before, item.after) for item in pair.aligned.values()], tolerance)
    values = value_changes(pair, structural, incomparable, same_inputs, tolerance)
    if harmless := refactors.harmless(pair, [*structural, *values], incomparable, same_inputs, tolerance):
        structural = [refactors.as_notice(change) if change in harmless else change for change in structural]
        notices = [refactors.as_notice(change) for change in values if change in harmless]
        layers = {change.tensor for change in harmless}
        values = [*notices, *value_changes(pair, structural, incomparable, same_inputs, tolerance, layers)]
    forward = [*structural, *values]
    training = training_changes(Forward(pair, forward, incomparable, tolerance))
    if slight := _slight_causes(pair, training, same_inputs, {change.tensor for change in forward}):
        forward += slight
        training = training_changes(Forward(pair, forward, incomparable, tolerance))
    return [*forward, *training]


def _slight_causes(
    pair: SnapshotPair, training: list[Change], same_inputs: SameInputs, known: set[str]
) -> list[Change]:
    """Return the layers that are inside the tolerance themselves, and account for a loss, state or gradient outside."""
    found: dict[str, Change] = {}
    for change in training:
        if change.kind in ("loss", "state", "gradient") and not change.caused_by and change.distance:
            # A gradient depends on the layers after its own too.
            last = change.layer if change.kind != "gradient" and change.layer in pair.position else None
            for name in same_inputs.explaining(last, change.batch, change.distance):
                if name not in known and name in pair.fingerprints:
                    found.setdefault(name, slight_change(pair, name, change.batch))
    return list(found.values())
