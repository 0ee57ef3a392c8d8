"""Decides when a case's numbers are judged by a run in float64, in which rounding no longer shows."""

import math

from shapeguard.compare.renames import Renames
from shapeguard.compare.tolerance import looseness
from shapeguard.core.change import Change
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.snapshot import MAIN_BATCH, Measurement, Snapshot

_MOST_ROUNDING = 0.05
# One side may lose this many times more digits than the other. Beyond that, the precision itself has changed.
_ERROR_RATIO = 30
_MANY_WEIGHTS = 5_000_000

_Key = tuple[str, str, str, str]


def may_be_rounding(cause: Change) -> bool:
    """Return whether a cause is small enough to be worth a run in float64."""
    return cause.kind not in ("init", "update") and cause.distance is not None and cause.distance < _MOST_ROUNDING


def is_large(snapshot: Snapshot) -> bool:
    """Return whether a model has so many weights that its whole step in float64 takes long."""
    shapes = (item.shape for layer in snapshot.layers for item in layer.variables)
    return sum(math.prod(size or 1 for size in shape) for shape in shapes) > _MANY_WEIGHTS


def rounds_alike(usual: tuple[Snapshot, Snapshot], precise: tuple[Snapshot, Snapshot], tolerance: Tolerance) -> bool:
    """Return whether all numbers of both sides are about equally far from those of their runs in float64."""
    old = _errors(Renames(*usual).applied(), Renames(*precise).applied(), tolerance.atol)
    new = _errors(usual[1], precise[1], tolerance.atol)
    for key in old.keys() & new.keys():
        low, high = sorted((old[key], new[key]))
        if high > _ERROR_RATIO * low + tolerance.rtol * looseness(key[-1]):
            return False
    return math.inf not in (*old.values(), *new.values())


def _errors(usual: Snapshot, precise: Snapshot, atol: float) -> dict[_Key, float]:
    """Return the relative error of all that a side has measured. It is infinite for what only one run has."""
    one, other = _measurements(usual), _measurements(precise)
    return {
        key: _error(one[key], other[key], atol) if key in one and key in other else math.inf for key in {**one, **other}
    }


def _measurements(snapshot: Snapshot) -> dict[_Key, Measurement]:
    layers = (Measurement(layer.name, "values", batch=MAIN_BATCH, values=layer.values) for layer in snapshot.layers)
    measured = (*layers, *(snapshot.run.measurements if snapshot.run else ()))
    return {(item.layer, item.kind, item.subject, item.batch): item for item in measured}


def _error(usual: Measurement, precise: Measurement, atol: float) -> float:
    if usual.values and precise.values:
        return usual.values.relative_distance(precise.values, atol)
    one, other = usual.numbers or {}, precise.numbers or {}
    if usual.values or precise.values or one.keys() != other.keys():
        return math.inf
    pairs = ((one[key], other[key]) for key in one if one[key] != other[key])
    return max((math.inf if a is None or b is None else abs(a - b) / max(abs(a), abs(b)) for a, b in pairs), default=0)
