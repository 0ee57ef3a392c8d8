"""Changes in numbers and sequence lengths. A cause is a layer that differs while all that it reads agrees."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from shapeguard.compare.causes import spread
from shapeguard.core import notation
from shapeguard.core.change import Change, Tolerance
from shapeguard.probe.protocol.snapshot import Layer, Snapshot, Values
from shapeguard.settings.options import Kind

_INCOMPARABLE: set[Kind] = {"layer", "dims", "sparse", "dtype", "beam", "batch"}
# Types that round more coarsely than the tolerance.
_PRECISION = {"float16": 2e-3, "bfloat16": 2e-2}
_ALWAYS = -1.0


class Gap(Struct, frozen=True):
    """A layer whose values were not compared."""

    layer: str
    reason: str
    harmless: bool = False
    """There is nothing to compare, or the layer around it stands for it."""
    one_sided: bool = False


def gaps(before: Snapshot, after: Snapshot, tolerance: Tolerance) -> list[Gap]:
    """For a comparison in which values were asked for."""
    old = {layer.name: layer for layer in before.layers}
    pairs = [(old[layer.name], layer) for layer in after.layers if layer.name in old]
    reseeded = _reseeded(pairs, tolerance)
    found = []
    for one, other in pairs:
        trouble = [side.not_run for side in (other, one) if side.not_run]
        if not one.values and not one.not_run:
            found.append(Gap(one.name, "the golden has no values; `record --values` adds them", one_sided=True))
        elif trouble:
            serious = [item for item in trouble if item.why in ("fails", "unable")]
            reason = notation.not_run((serious or trouble)[0])
            found.append(Gap(one.name, reason, harmless=not serious, one_sided=len(serious) == 1))
        elif one.name in reseeded:
            found.append(Gap(one.name, reseeded[one.name], one_sided=True))
    return found


def _reseeded(pairs: Sequence[tuple[Layer, Layer]], tolerance: Tolerance) -> dict[str, str]:
    """Each layer that got other numbers by no fault of its code, and all that it feeds, with the reason."""
    readers: dict[str, list[str]] = defaultdict(list)
    roots: dict[str, str] = {}
    varying: set[str] = set()
    for one, other in pairs:
        for source in other.sources:
            readers[source].append(other.name)
        if not one.values or not other.values:
            continue
        old, new = one.values.seeded, other.values.seeded
        if [name for name in old if name in new] != [name for name in new if name in old]:
            roots[other.name] = f"{other.name} makes its variables in another order, so they got other values"
        if one.values.varies and other.values.varies:
            if varying.isdisjoint(other.sources) and _differ(one, other, tolerance):
                roots[other.name] = f"{other.name} draws random numbers in Python, and got other ones"
            varying.add(other.name)
    reached: dict[str, str] = {}
    spread(roots, readers, reached)
    return {name: roots[root] for name, root in reached.items()}


@dataclass(frozen=True)
class _Difference:
    change: Change
    step: float = _ALWAYS
    """In a loop, the first step that differs."""


def value_changes(
    before: Snapshot, after: Snapshot, structural: Sequence[Change], tolerance: Tolerance
) -> list[Change]:
    old, new = ({layer.name: layer for layer in snapshot.layers} for snapshot in (before, after))
    pairs = [(old[name], layer) for name, layer in new.items() if name in old]
    own: dict[str, list[Change]] = defaultdict(list)
    for change in structural:
        if change.level == "change":
            own[change.layer or ""].append(change)
    skipped = {
        *_reseeded(pairs, tolerance),
        *(name for name in own if any(item.kind in _INCOMPARABLE for item in own[name])),
    }
    differing = {
        one.name: found for one, other in pairs if one.name not in skipped and (found := _differ(one, other, tolerance))
    }
    if not differing:
        return []
    flow = _Flow(old, new)
    # A new structure explains new numbers in its readers. New variables do so only through the layer's own numbers.
    origins = {name: item.origin for name in own for item in reversed(own[name]) if item.kind != "params"}
    readers: dict[str, list[str]] = defaultdict(list)
    explained = set()
    for name, difference in differing.items():
        for source, earlier in flow.reads(name) if name not in origins else ():
            if source in origins or (source in differing and _precedes(differing[source], difference, earlier)):
                readers[source].append(name)
                explained.add(name)
    reached: dict[str, str] = {}
    # What is left after the true roots explains itself all the way round a loop.
    spread([*origins, *(name for name in differing if name not in explained), *differing], readers, reached)
    changes = []
    for name, difference in differing.items():
        root = reached[name]
        origin = origins.get(root) or next((item.origin for item in own.get(root, ())), root)
        hidden = flow.unread_inside(name) if origin == name else []
        note = f"it may arise in {', '.join(hidden[:3])}, which could not be read" if hidden else None
        changes.append(replace(difference.change, caused_by=None if origin == name else origin, note=note))
    return changes


def _precedes(source: _Difference, reader: _Difference, from_earlier_step: bool) -> bool:
    if _ALWAYS in (source.step, reader.step):
        return True
    return source.step < reader.step if from_earlier_step else source.step <= reader.step


class _Flow:
    def __init__(self, old: Mapping[str, Layer], new: Mapping[str, Layer]) -> None:
        self._sides = old, new
        self._position = {name: index for index, name in enumerate({**new, **old})}

    def reads(self, name: str) -> Iterator[tuple[str, bool]]:
        """What a layer's numbers depend on, past unread layers, and whether only through an earlier step."""
        layer = self._sides[1][name]
        found = dict.fromkeys(self._sources(name))
        pending = list(found)
        for source in pending:
            if self._is_unread(source):
                fresh = [other for other in self._sources(source) if other not in found]
                found.update(dict.fromkeys(fresh))
                pending += fresh
        yield from ((source, self._position.get(source, 0) >= self._position[name]) for source in found)
        if layer.values and layer.values.steps:
            # The search reorders a loop's states, and the loop's lengths and its end decide which steps count.
            loops = [name[:index] for index, char in enumerate(name) if char == "/"]
            yield from ((source, True) for source in (layer.beam.origin if layer.beam else None,) if source)
            yield from ((f"{loop}/end", True) for loop in loops)
            outer = (source for loop in loops for source in self._sources(loop) if not source.startswith(loop + "/"))
            yield from ((source, True) for source in outer if self._has_other_lengths(source))

    def unread_inside(self, name: str) -> list[str]:
        return [inner for inner in self._position if inner.startswith(name + "/") and self._is_unread(inner)]

    def _sources(self, name: str) -> list[str]:
        return [source for side in self._sides if name in side for source in side[name].sources]

    def _is_unread(self, name: str) -> bool:
        return any(name in side and side[name].not_run for side in self._sides)

    def _has_other_lengths(self, name: str) -> bool:
        found = (side[name].values if name in side else None for side in self._sides)
        return len({values.lengths for values in found if values}) > 1


def _differ(one: Layer, other: Layer, tolerance: Tolerance) -> _Difference | None:
    def change(kind: Kind, before: str, after: str) -> Change:
        return Change(other.name, kind, before, after, layer_class=other.layer_class)

    old, new = one.values, other.values
    if not old or not new:
        failure = next((side.not_run for side in (one, other) if side.not_run and side.not_run.why == "fails"), None)
        if failure is None or not (old or new):
            return None
        before, after = (notation.RUNS if side else notation.not_run(failure) for side in (old, new))
        return _Difference(change("values", before, after))
    limit = tolerance.atol + max(tolerance.rtol, _PRECISION.get(one.dtype, 0)) * max(old.scale, new.scale)
    step = _first_step(old, new, limit)
    if old.lengths != new.lengths:
        return _Difference(change("lengths", notation.lengths(old), notation.lengths(new)), step)
    if _agree(old, new, limit):
        return None
    telling = max(range(len(old.sums)), key=lambda index: abs(old.sums[index] - new.sums[index]))
    return _Difference(change("values", notation.values(old, telling), notation.values(new, telling)), step)


def _agree(old: Values, new: Values, limit: float) -> bool:
    distance = math.dist(old.sums, new.sums) / math.sqrt(len(old.sums))
    return (old.count, old.nan, old.inf) == (new.count, new.nan, new.inf) and distance <= limit


def _first_step(old: Values, new: Values, limit: float) -> float:
    if not old.steps or not new.steps:
        return _ALWAYS
    steps = (
        step for step, sums in enumerate(zip(old.steps, new.steps, strict=False)) if abs(sums[0] - sums[1]) > limit
    )
    return next(steps, min(len(old.steps), len(new.steps)))
