"""Finds the variables whose gradients have changed, and the layer in which the backward pass first differs.

Only the gradients of variables make a change. Those of the tensors between the layers serve to find its cause: a
gradient that differs while all those that it is computed from agree.
"""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.forward import Forward
from shapeguard.compare.measurements import Sides
from shapeguard.compare.tolerance import agree, looseness
from shapeguard.core.change import Change
from shapeguard.core.graph import reached_from
from shapeguard.probe.protocol.snapshot import NO_GRADIENT, MeasurementKind

# A gradient has gone through the network twice, and is a sum over the batch.
_LOOSENESS = 10
# Among this many numbers, rounding is likely to move one across the kink of a ReLU or a maximum. That changes the
# gradients upstream by up to this share.
_LARGE = 200_000
_KINK = 2e-2


def gradient_changes(forward: Forward, origin: str | None, has_other_losses: bool) -> list[Change]:
    """Return the changes. `origin` is the cause of a change in the losses, which may also be a loss itself."""
    pair, rtol = forward.pair, forward.tolerance.rtol
    variables = [
        item for item in _differing(pair, "gradient", rtol * _LOOSENESS) if item.either.subject not in forward.altered
    ]
    if not variables:
        return []
    tensors = [item for item in _differing(pair, "backward", rtol) if item.either.subject not in forward.refactored]
    # Other numbers do not explain a gradient that comes or goes, but other layers or losses do.
    is_explained = bool(forward.absent) or has_other_losses
    cut = [item for item in variables if item.not_run and not is_explained]
    changes = _traced(forward, cut, [item for item in tensors if item.not_run])
    others = [item for item in variables if is_explained or not item.not_run]
    if origin and others:
        step, change = pair.measured.step, pair.measured_change(others[0], None)
        origin = None if origin == step else origin
        return [*changes, replace(change, layer=step, layer_class=None, place=None, caused_by=origin)]
    return list(dict.fromkeys([*changes, *_traced(forward, others, tensors)]))


def _traced(forward: Forward, variables: list[Sides], tensors: list[Sides]) -> list[Change]:
    """Return the changes of the variables' gradients, and those among the tensors' that are their causes."""
    pair = forward.pair
    nodes, graph = [*variables, *tensors], _Graph(pair, tensors, forward.refactored)
    sources = {index: [len(variables) + item for item in graph.sources(sides)] for index, sides in enumerate(nodes)}
    followers: dict[int, list[int]] = defaultdict(list)
    for index in reached_from(range(len(variables)), sources):
        for source in sources[index]:
            followers[source].append(index)
    # In a loop the gradients explain each other in a cycle. The last layer's is then taken for the first.
    places = [(index >= len(variables), pair.rank(sides.either.subject), index) for index, sides in enumerate(nodes)]
    relevant = sorted({*followers, *range(len(variables))}, key=places.__getitem__, reverse=True)
    roots = reached_from([*(index for index in relevant if not sources[index]), *relevant], followers)
    changes = []
    for index in sorted({*range(len(variables)), *(roots[index] for index in range(len(variables)))}):
        cause = _outside_loops(pair, nodes[roots[index]].either.layer)
        change = pair.measured_change(nodes[index], cause)
        if roots[index] == index and change.caused_by:
            note = "it arises inside the loop, whose gradients cannot be read"
            changes.append(replace(pair.measured_change(nodes[index], None, layer=cause), note=note))
        changes.append(change)
    return changes


def _differing(pair: SnapshotPair, kind: MeasurementKind, rtol: float) -> list[Sides]:
    """Return the gradients that differ, each on the first batch that shows it."""
    pairs = [sides for sides in pair.measured.of(kind) if all(sides) and sides.either.subject]
    scales = defaultdict(list)
    for item in (side for sides in pairs for side in sides if side and side.values and side.values.scale):
        assert item.values
        scales[item.batch].append(item.values.scale)
    # A gradient that is 0 in theory, as that of a bias before a norm, holds the rounding of its neighbours.
    floors = {batch: statistics.median_high(each) / 10 for batch, each in scales.items()}
    is_large = sum(layer.values.count for layer in pair.new.values() if layer.values) > _LARGE
    least = _KINK if is_large and pair.rounds_differently() else 0
    found: dict[tuple[str, str], Sides] = {}
    for sides in pairs:
        item, (old, new) = sides.either, (side and side.values for side in sides)
        if old and new:
            share = max(rtol * looseness(item.batch), least, 2 * pair.precision(item.batch))
            differs = not agree(old, new, share * max(old.scale, new.scale, floors.get(item.batch, 0)))
        else:
            differs = sides.not_run == [NO_GRADIENT]
        if differs:
            found.setdefault((item.layer, item.subject), sides)
    return list(found.values())


class _Graph:
    """Knows from which of the differing gradients of tensors another gradient is computed."""

    def __init__(self, pair: SnapshotPair, tensors: list[Sides], ignored: set[str]) -> None:
        self._pair = pair
        self._known = {sides.either.subject for sides in pair.measured.of("backward") if all(sides)} - ignored
        self._differing: dict[str, list[int]] = defaultdict(list)
        self._inner: dict[str, list[str]] = defaultdict(list)
        for index, sides in enumerate(tensors):
            self._differing[sides.either.subject].append(index)
        for name in self._differing:
            for outer in {"(model)", *(name[: match.start()] for match in re.finditer(r"[.#[/]", name))}:
                self._inner[outer].append(name)

    def sources(self, sides: Sides) -> Iterator[int]:
        item, readers = sides.either, self._pair.readers
        if item.kind == "backward":
            names = list(readers.get(item.subject, ()))
        else:
            # A layer may use its variables before its inner layers, and at other call sites.
            names = [item.layer, *self._inner.get(item.layer, ())]
        seen = set(names)
        for name in names:
            yield from self._differing.get(name, ())
            further = readers.get(name, [])
            # A tensor whose gradient is unknown stands for its readers, and one that agrees for those that read alike.
            if name in self._known:
                further = [] if name in self._differing else [other for other in further if self._shares(other, name)]
            names += (other for other in further if other not in seen)
            seen.update(further)

    def _shares(self, name: str, other: str) -> bool:
        return any(layer.shares_sources == other for layer in self._pair.sides(name))


def _outside_loops(pair: SnapshotPair, name: str) -> str:
    """Return the layer, or the loop of a net dict that it lies in."""
    while "/" in name and any(layer.values and layer.values.steps for layer in pair.sides(name)):
        name = name.rpartition("/")[0]
    return name
