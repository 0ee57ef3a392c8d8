"""The comparator: it finds the structural changes, marks their effects, and adds those that a run shows."""

import dataclasses
import importlib
import pkgutil

from shapeguard.compare import kinds, parts
from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.causes import mark_effects
from shapeguard.compare.training import training_changes
from shapeguard.compare.values import reseeded, value_changes
from shapeguard.core.change import BuildState, Change
from shapeguard.core.kinds import KINDS, Tolerance
from shapeguard.probe.protocol.snapshot import Snapshot

_FINDERS = [
    importlib.import_module(f"{kinds.__name__}.{item.name}").find for item in pkgutil.iter_modules(kinds.__path__)
]
_DEFAULT_TOLERANCE = Tolerance()


def compare(before: Snapshot, after: Snapshot, tolerance: Tolerance = _DEFAULT_TOLERANCE) -> list[Change]:
    """Return every change, in the order of the layers. A case that fails on both sides has none.

    If a golden's failure is mended, the changes since the case last worked follow.
    """
    changes = _compare(dataclasses.replace(before, last_working=None), after, tolerance)
    if before.last_working and before.fails_where(after):
        known = {change.key for change in changes}
        changes += (change for change in _compare(before.last_working, after, tolerance) if change.key not in known)
    return changes


def _compare(before: Snapshot, after: Snapshot, tolerance: Tolerance) -> list[Change]:
    if before == after or (before.failure and after.failure):
        return []
    if failure := before.failure or after.failure:
        states = BuildState(before.failure), BuildState(after.failure)
        layer = next((item for item in (*before.layers, *after.layers) if item.name == failure.layer), None)
        return [Change.in_layer(layer, "build", *states) if layer else Change(failure.layer, "build", *states)]
    pair = SnapshotPair(*parts.without_one_sided_inputs(before, after))
    changes = [change for find in _FINDERS for change in find(pair)]
    changes.sort(key=lambda change: (pair.position[change.layer or ""], KINDS.index(change.kind)))
    changes = mark_effects(changes, pair)
    if pair.measured.shares_main_batch:
        incomparable = reseeded([(item.before, item.after) for item in pair.aligned.values()], tolerance)
        changes += value_changes(pair, changes, incomparable, tolerance)
        changes += training_changes(pair, changes, incomparable, tolerance)
    changes.sort(key=lambda change: pair.rank(change.layer))
    return parts.attribute_to_parent_layer(changes, pair)
