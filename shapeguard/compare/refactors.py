"""Turns the changes inside a module into notices, if a call around them gives the same results as before.

The last such call is the step, whose results are the outputs and the losses. All else that a refactor has to keep, such
as gradients and the keys of the checkpoint, is compared on its own.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.calls import Calls
from shapeguard.compare.same_inputs import SameInputs
from shapeguard.compare.tolerance import PRECISION, looseness
from shapeguard.core.change import Change, RunState
from shapeguard.core.graph import reached_from
from shapeguard.core.kinds import Tolerance

# A refactor gives an inner tensor quite other numbers. Slightly other ones are an edit, which a sum may have diluted
# or an argmax hidden.
_OTHER_MEANING = 0.01
_DILUTION = 1e-3


def as_notice(change: Change) -> Change:
    return replace(change, level="notice", is_refactor=True)


def harmless(
    pair: SnapshotPair,
    forward: Sequence[Change],
    incomparable: Collection[str],
    same_inputs: SameInputs,
    tolerance: Tolerance,
) -> set[Change]:
    """Return those of the changes in the forward pass that do not leave the call which they arise in."""
    by_origin = defaultdict(list)
    for change in (change for change in forward if change.level == "change"):
        by_origin[change.origin or ""].append(change)
    differing = {item.tensor for group in by_origin.values() for item in group if item.kind != "params"}
    judge = _Judge(pair, differing, incomparable, same_inputs, tolerance)
    groups = ((origin, group) for origin, group in by_origin.items() if may_be_refactor(group))
    return {change for origin, group in groups for change in judge.contained(origin, group)}


class _Judge:
    def __init__(
        self,
        pair: SnapshotPair,
        differing: set[str],
        incomparable: Collection[str],
        same_inputs: SameInputs,
        tolerance: Tolerance,
    ) -> None:
        self._pair, self._calls, self._same_inputs, self._tolerance = pair, Calls(pair), same_inputs, tolerance
        self._differing, self._incomparable = differing, incomparable
        self._vacuous = {name for run in pair.measured.runs for name in run.vacuous or ()}

    @cached_property
    def _carrying(self) -> dict[str, list[str]]:
        """The readers of the tensors that pass any difference on: those that differ, and all floats."""
        floats = {name for side in (self._pair.old, self._pair.new) for name in side if side[name].has_floats}
        return {
            name: readers for name, readers in self._pair.readers.items() if name in self._differing or name in floats
        }

    def contained(self, origin: str, group: list[Change]) -> list[Change]:
        """Return the harmless ones among a cause and its effects."""
        calls, is_open = self._calls, False
        for call in calls.around(origin):
            results = calls.results(call)
            inner = [item for item in group if call in calls.around(item.tensor)]
            if calls.is_handed_over_by_the_step(origin):
                # On other inputs, the model's own results cannot be the same.
                results = [name for name in results if self._pair.layer(name).is_marked]
                inner = [item for item in group if item.tensor not in results]
            if not self._can_vouch(results, origin):
                is_open |= len(inner) == len(group)
                continue
            if self._differing.isdisjoint(results):
                if len(inner) == len(group) and self._are_undiluted(results, group):
                    return group
            # The results differ, and that may be the doing of a cause upstream.
            elif all(item.batch for item in set(group) - set(inner)) and self._agrees_as_a_whole(call):
                return inner
            else:
                is_open |= len(inner) == len(group)
        if is_open and self._ends_in_its_readers(origin, group):
            return group
        return self._ended_beside_another_cause(origin, group)

    def _agrees_as_a_whole(self, call: str) -> bool:
        return self._same_inputs.agrees_as_a_whole(self._calls.results(call), self._calls.inside({call}))

    def _ended_beside_another_cause(self, origin: str, group: list[Change]) -> list[Change]:
        """Return the changes that end in their readers, although these differ, as in a sum with an edited branch."""
        for own, compared in self._same_inputs.endings(origin):
            readers = [item.layer for item in compared]
            distances = (
                (item.batch, max(found.distance - self._tolerance.atol, 0) / (found.scale or 1))
                for item in compared
                if (found := item.difference)
            )
            if (
                all(map(self._calls.around, own))
                and not self._differing.isdisjoint(readers)
                and self._can_vouch(readers, origin)
                and self._are_negligible(group, distances)
            ):
                return [item for item in group if item.tensor in own]
        return []

    def _ends_in_its_readers(self, origin: str, group: list[Change]) -> bool:
        """Return whether a difference has ended inside a call whose own results cannot show that."""
        own = {item.tensor for item in group}
        readers = [name for layer in own for name in self._pair.readers.get(layer, ()) if name not in own]
        return (
            self._can_vouch(readers, origin)
            and self._differing.isdisjoint(readers)
            and self._are_undiluted(readers, group)
        )

    def _can_vouch(self, names: list[str], origin: str) -> bool:
        """Return whether these tensors would show a difference that comes from `origin`."""
        fingerprints = self._pair.fingerprints
        if not all(name in fingerprints and name not in self._incomparable for name in names):
            return False
        telling = {
            name
            for name in names
            if name not in self._vacuous and any(new.count for _, new in fingerprints[name].values())
        }
        if not telling:
            return False
        # Integers, such as an argmax, can stay the same by chance, and so can all that is computed from them.
        reached, through_floats = (reached_from([origin], readers) for readers in (self._pair.readers, self._carrying))
        return telling.isdisjoint(reached) or any(
            self._pair.new[name].has_floats for name in telling & through_floats.keys()
        )

    def _are_undiluted(self, names: list[str], group: list[Change]) -> bool:
        """Return whether tensors agree even without the allowances that hide a small or a rounder number."""
        return self._are_negligible(
            group,
            (
                (batch, old.relative_distance(new, self._tolerance.atol))
                for name in names
                for batch, (old, new) in self._pair.fingerprints[name].items()
            ),
        )

    def _are_negligible(self, group: list[Change], distances: Iterable[tuple[str, float]]) -> bool:
        """Return whether relative distances, each with its batch, are too small to be what is left of a cause."""
        if any(map(is_small_edit, group)):
            return False
        limits = {item.batch: item.distance * _DILUTION for item in group if item.distance and not item.caused_by}
        is_rounder = any(item.kind in ("dtype", "layer") and _has_half_precision(self._pair, item) for item in group)
        return all(
            distance <= min(limits.get(batch, 1), self._tolerance.rtol * looseness(batch) if is_rounder else 1)
            for batch, distance in distances
        )


def may_be_refactor(group: list[Change]) -> bool:
    if any(change.kind == "params" or isinstance(change.old, RunState) for change in group):
        return False
    # A tensor with a new structure may have taken slightly other numbers over from its sources.
    return not all(is_small_edit(change) for change in group if not change.caused_by)


def is_small_edit(change: Change) -> bool:
    return not change.caused_by and change.distance is not None and change.distance < _OTHER_MEANING


def _has_half_precision(pair: SnapshotPair, change: Change) -> bool:
    """Return whether a tensor is in half precision on one side, and is not because its whole model is."""
    dtypes = {layer.dtype for layer in pair.sides(change.layer or "")} & PRECISION.keys()
    everywhere = set.intersection(*({layer.dtype for layer in side.values()} for side in (pair.old, pair.new)))
    return bool(dtypes if change.kind == "dtype" else dtypes - everywhere)
