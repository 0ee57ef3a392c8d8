"""Finds changes in numbers and sequence lengths. A cause is a layer that differs on the same inputs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.distances import on_batch
from shapeguard.compare.same_inputs import SameInputs
from shapeguard.compare.tolerance import agree
from shapeguard.core.change import Change, Lengths, Numbers, Padding, RunState
from shapeguard.core.graph import reached_from
from shapeguard.core.kinds import Kind, Tolerance
from shapeguard.probe.protocol.inspection import Replayed
from shapeguard.probe.protocol.snapshot import BATCH, IN_EVAL, MAIN_BATCH, Layer, Values

_INCOMPARABLE: set[Kind] = {"layer", "dims", "sparse", "dtype", "beam", "batch"}
_ALWAYS = -1.0


def reseeded(pairs: Sequence[tuple[Layer, Layer]], tolerance: Tolerance) -> dict[str, str]:
    """Return the layers whose variables or draws differ, and all downstream ones, each with the reason."""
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
            roots[other.name] = f"{other.name} creates its variables in a different order, which seeds them differently"
        seeds = {(item.name, item.sizes): item.seed for item in one.variables if item.seed}
        if any(item.seed and seeds.get((item.name, item.sizes), item.seed) != item.seed for item in other.variables):
            roots[other.name] = f"{other.name} could not be run on the same variables as before"
        if one.values.varies and other.values.varies:
            if varying.isdisjoint(other.sources) and _differ(other, one.values, other.values, tolerance):
                roots[other.name] = f"{other.name} draws random numbers in Python, and the draws differ"
            varying.add(other.name)
    return {name: roots[root] for name, root in reached_from(roots, readers).items()}


@dataclass(frozen=True)
class _Difference:
    change: Change
    step: float = _ALWAYS
    """In a loop, the first step that differs."""


def value_changes(
    pair: SnapshotPair,
    structural: Sequence[Change],
    incomparable: Collection[str],
    same_inputs: SameInputs,
    tolerance: Tolerance,
    refactored: Collection[str] = (),
) -> list[Change]:
    """Return the changes. The `refactored` layers are passed over, as if they could not be read."""
    own: dict[str, list[Change]] = defaultdict(list)
    for change in structural:
        if change.level == "change":
            own[change.layer or ""].append(change)
    reshaped = {name for name in own if any(item.kind in _INCOMPARABLE for item in own[name])}
    skipped, found = {*incomparable, *refactored, *reshaped}, _differences(pair, tolerance)
    differing = {name: found[name] for name in pair.aligned if name in found and name not in skipped}
    if not differing:
        return []
    # A new structure explains new numbers in its readers. New variables do so only through the layer's own numbers.
    origins = {name: item.origin for name in own for item in reversed(own[name]) if item.kind != "params"}
    explanations = _Explanations(pair, differing, origins.keys(), same_inputs)
    explanations.link_sources(refactored, found)
    explanations.link_slight_causes(skipped)
    reached = explanations.roots()
    changes = []
    for name, difference in differing.items():
        root = reached[name]
        origin = origins.get(root) or next((item.origin for item in own.get(root, ())), root)
        inner = (other for other in pair.position if other.startswith(name + "/"))
        hidden = [other for other in inner if _is_unread(pair, other)] if origin == name else []
        note = f"it may arise in {', '.join(hidden[:3])}, which could not be read" if hidden else difference.change.note
        changes.append(replace(difference.change, caused_by=None if origin == name else origin, note=note))
    return changes


class _Explanations:
    """Links each layer whose numbers differ to the layers that account for that. It updates `differing` as it goes."""

    def __init__(
        self,
        pair: SnapshotPair,
        differing: dict[str, _Difference],
        restructured: Collection[str],
        same_inputs: SameInputs,
    ) -> None:
        self._pair, self._differing, self._restructured, self._same_inputs = pair, differing, restructured, same_inputs
        self._readers: dict[str, list[str]] = defaultdict(list)
        self._effects: set[str] = set()

    def link_sources(self, refactored: Collection[str], found: dict[str, _Difference]) -> None:
        """Link each layer to its changed sources. `found` also has the differences of layers with a new structure."""
        changed = {*self._restructured, *self._differing}
        for name in self._causes():
            change, dependencies = (
                self._differing[name].change,
                _dependencies(self._pair, name, changed.__contains__, refactored),
            )
            sources = [
                item for item in dependencies if item[0] in changed and not self._is_late_end(item[0], name, found)
            ]
            alone = self._same_inputs.own_difference(name) if change.kind == "values" else None
            for source, from_earlier_step in sources:
                if source in self._restructured or self._explains(source, name, from_earlier_step, alone):
                    self._readers[source].append(name)
                    self._effects.add(name)
            if alone and sources and name not in self._effects:
                # A second cause may show on another batch than the difference that it has taken over.
                batch, note = (
                    MAIN_BATCH if alone.batch.startswith(MAIN_BATCH) else alone.batch,
                    self._pair.measured.note(alone.batch),
                )
                self._differing[name] = _Difference(replace(change, batch=batch, note=note))

    def link_slight_causes(self, skipped: Collection[str]) -> None:
        """Add the layers that are inside the tolerance, and whose differences have only grown in the causes so far."""
        for name in self._causes():
            change = self._differing[name].change
            starts = self._same_inputs.grown_from(name, change.batch) if isinstance(change.new, Numbers) else []
            for start in starts:
                if start != name and start not in skipped and start in self._pair.fingerprints:
                    self._differing.setdefault(start, _Difference(slight_change(self._pair, start, change.batch)))
                    self._readers[start].append(name)
                    self._effects.update(() if name in starts else [name])

    def roots(self) -> dict[str, str]:
        """Return the cause of each layer."""
        causes = self._causes()
        # In a loop, changes can explain each other in a cycle with no outside cause. Those are taken as roots last.
        reached = reached_from([*self._restructured, *causes, *self._differing], self._readers)
        return {**reached, **{name: name for name in causes}}

    def _causes(self) -> list[str]:
        unexplained = self._differing.keys() - self._effects - set(self._restructured)
        return sorted(unexplained, key=self._pair.rank)

    def _is_late_end(self, source: str, name: str, found: dict[str, _Difference]) -> bool:
        """Return whether a source is a loop's `end` with a new structure, whose numbers agree until a layer's differ.

        A layer that does not read `end` depends only on when that stops the loop.
        """
        if not source.endswith("/end") or source not in self._restructured or source in self._pair.sources(name):
            return False
        is_compared = source in self._pair.fingerprints
        return is_compared and (source not in found or found[source].step >= self._differing[name].step > _ALWAYS)

    def _explains(self, source: str, reader: str, from_earlier_step: bool, alone: Replayed | None) -> bool:
        """Return whether a source accounts for its reader's difference. `alone` is the reader's on the same inputs."""
        steps = self._differing[source].step, self._differing[reader].step
        if alone and alone.difference and self._differing[source].change.kind == "values":
            if self._same_inputs.hands_on_old(source, alone.batch):
                return False
            if _ALWAYS not in steps and (own := self._same_inputs.own_difference(source)) and own.difference:
                steps = own.difference.first_step, alone.difference.first_step
        return _ALWAYS in steps or (steps[0] < steps[1] if from_earlier_step else steps[0] <= steps[1])


def slight_change(pair: SnapshotPair, name: str, batch: str) -> Change:
    """Return the change of a layer that is inside the tolerance itself, and takes something later out of it."""
    sides = pair.fingerprints[name].get(batch) or next(iter(pair.fingerprints[name].values()))
    note = pair.measured.note(batch)
    return Change.in_layer(
        pair.new[name], "values", Numbers(sides[0]), Numbers(sides[1]), note=note, batch=batch, is_slight=True
    )


def _dependencies(
    pair: SnapshotPair, name: str, has_changed: Callable[[str], bool], refactored: Collection[str]
) -> Iterator[tuple[str, bool]]:
    """Yield each layer that this one's numbers depend on, and whether it does so only through an earlier step."""
    layer, found = pair.new[name], pair.sources_up_to(name, has_changed)
    # A layer that could not be read stands for its own sources.
    for source in found:
        if source in refactored or _is_unread(pair, source):
            found += [other for other in dict.fromkeys(pair.sources(source)) if other not in found]
    yield from ((source, pair.position.get(source, 0) >= pair.position[name]) for source in found)
    if layer.values and layer.values.steps:
        # The search reorders a loop's states, and the loop's lengths and its end decide which steps count.
        loops = [name[:index] for index, char in enumerate(name) if char == "/"]
        if layer.beam and layer.beam.origin:
            yield layer.beam.origin, True
        yield from ((f"{loop}/end", True) for loop in loops)
        for source in (source for loop in loops for source in pair.sources(loop) if not source.startswith(loop + "/")):
            if _has_other_lengths(pair, source):
                yield source, True
    if layer.dtype.startswith("int") and layer.shape.sizes == (BATCH,) and not layer.is_input:
        # A count for each sequence may come from the lengths of a module's inputs, which no source shows.
        inputs = pair.call_inputs.get(layer.call, ())
        yield from ((source, False) for source in inputs if _has_other_lengths(pair, source))


def _has_other_lengths(pair: SnapshotPair, name: str) -> bool:
    return len({side.values.lengths for side in pair.sides(name) if side.values}) > 1


def _is_unread(pair: SnapshotPair, name: str) -> bool:
    return any(side.not_run for side in pair.sides(name))


def _differences(pair: SnapshotPair, tolerance: Tolerance) -> dict[str, _Difference]:
    """Return each layer's difference, from the first batch that shows one."""
    found: dict[str, _Difference] = {}
    for name, item in pair.aligned.items():
        one, other = item.before, item.after
        failure = next((side.not_run for side in (one, other) if side.not_run and side.not_run.why == "fails"), None)
        if failure and bool(one.values) != bool(other.values):
            states = (RunState(None if side.values else failure) for side in (one, other))
            found[name] = _Difference(Change.in_layer(other, "values", *states, batch=MAIN_BATCH))
    batches = dict.fromkeys(batch for name in pair.aligned for batch in pair.fingerprints.get(name, ()))
    # A pass in eval has only the outputs, so it comes after those that can show where a difference starts.
    for batch in sorted(batches, key=lambda batch: batch.endswith(IN_EVAL)):
        for layer, before, after, limits in on_batch(pair, batch, tolerance):
            if layer.name not in found and (difference := _differ(layer, before, after, limits)):
                change = replace(difference.change, note=pair.measured.note(batch), batch=batch)
                found[layer.name] = _Difference(change, difference.step)
    return found


def _differ(layer: Layer, old: Values, new: Values, tolerance: Tolerance) -> _Difference | None:
    limit = tolerance.atol + tolerance.rtol * max(old.scale, new.scale)
    step = _first_step(old, new, limit)
    if old.lengths != new.lengths:
        return _Difference(Change.in_layer(layer, "lengths", Lengths(old.lengths), Lengths(new.lengths)), step)
    if old.padding != new.padding:
        return _Difference(Change.in_layer(layer, "dims", Padding(old), Padding(new)), step)
    if agree(old, new, limit):
        return None
    return _Difference(Change.in_layer(layer, "values", Numbers(old), Numbers(new)), step)


def _first_step(old: Values, new: Values, limit: float) -> float:
    if not old.steps or not new.steps:
        return _ALWAYS
    differs = [abs(one - other) > limit for one, other in zip(old.steps, new.steps, strict=False)]
    return differs.index(True) if any(differs) else len(differs)
