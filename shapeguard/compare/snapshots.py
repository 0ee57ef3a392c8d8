"""The comparator: it finds the structural changes, marks their effects, and adds the changes in values."""

import importlib
import pkgutil

from shapeguard.compare import kinds, parts
from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.causes import mark_effects
from shapeguard.compare.values import value_changes
from shapeguard.core.change import BuildState, Change
from shapeguard.core.kinds import KINDS, Tolerance
from shapeguard.probe.protocol.snapshot import Snapshot

_FINDERS = [
    importlib.import_module(f"{kinds.__name__}.{item.name}").find for item in pkgutil.iter_modules(kinds.__path__)
]
_DEFAULT_TOLERANCE = Tolerance()


def compare(before: Snapshot, after: Snapshot, tolerance: Tolerance = _DEFAULT_TOLERANCE) -> list[Change]:
    """Return every change, in the order of the layers. A case that fails on both sides has none."""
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
    changes += value_changes(pair, changes, tolerance)
    changes.sort(key=lambda change: pair.position[change.layer or ""])
    return parts.attribute_to_parent_layer(changes, pair)
