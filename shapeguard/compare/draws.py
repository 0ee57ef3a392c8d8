"""Finds the changes in a step's random draws: in their numbers and rates, and in what their rare outcomes do."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from shapeguard.compare.calls import Calls
from shapeguard.compare.forward import Forward
from shapeguard.compare.measurements import Sides
from shapeguard.compare.refactors import as_notice
from shapeguard.compare.tolerance import numbers_agree
from shapeguard.core.change import Change
from shapeguard.probe.protocol.snapshot import CHANCES

# Where all is dropped, a norm may be left with nothing but rounding.
_DRAWN_ROUNDING = 1e-4


def draw_changes(forward: Forward) -> list[Change]:
    pair, calls = forward.pair, Calls(forward.pair)
    found: dict[str, Change] = {}
    for sides in forward.comparable("random"):
        layer, (old, new) = sides.either.layer, _counts(sides)
        chances = [side.get(CHANCES) for side in sides.numbers]
        if not _are_alike(old, new):
            is_resized = old["drawn"] != new["drawn"]
            found[layer] = pair.measured_change(sides, forward.origins.get(layer) if is_resized else None)
        elif None not in chances and not numbers_agree(chances[0], chances[1], forward.limit(sides)):
            found[layer] = pair.measured_change(sides, forward.upstream.get(layer), [CHANCES])
    keeping = _calls_that_draw_alike(forward, calls) if found else set()
    by_call: dict[str, list[Change]] = defaultdict(list)
    for layer, change in found.items():
        for call in [call for call in (layer, *calls.around(layer)) if call in keeping][:1]:
            by_call[call].append(change)
    # Draws that have only moved within a call are a refactor of it. Its inner tensors then tell nothing.
    moved = {call: changes for call, changes in by_call.items() if _have_only_moved(changes, forward, calls)}
    inner = set(calls.inside(set(moved)))
    notices = [as_notice(found.pop(change.tensor)) for changes in moved.values() for change in changes]
    return [*found.values(), *_rare_outcomes(forward, found, inner | forward.refactored), *notices]


def _have_only_moved(changes: list[Change], forward: Forward, calls: Calls) -> bool:
    """Return whether the same code may draw in other calls now. Modules that trade their rates keep the total too."""
    staying = [change for change in changes if change.tensor not in forward.refactored]
    for change in staying:
        old, new = _counts(Sides(change.old.measurement, change.new.measurement))
        if old["drawn"] == new["drawn"]:
            return False
    pairs = itertools.combinations((change.tensor for change in staying), 2)
    return all(one in calls.around(other) or other in calls.around(one) for one, other in pairs)


def _counts(sides: Sides) -> list[Counter[str]]:
    return [Counter({key: int(side[key] or 0) for key in side if key != CHANCES}) for side in sides.numbers]


def _are_alike(old: Counter[str], new: Counter[str]) -> bool:
    # Not every way to make a choice is recognised. One that only one side has is judged by its outcomes, also if it has
    # the rate of another.
    return old["drawn"] == new["drawn"] and (old <= new or new <= old)


def _calls_that_draw_alike(forward: Forward, calls: Calls) -> set[str]:
    """Return the calls that draw as before with all the calls inside them, and whose rare outcomes are the same."""
    totals: dict[str, tuple[Counter[str], Counter[str]]] = defaultdict(lambda: (Counter(), Counter()))
    outcomes: dict[str, list[Sides]] = defaultdict(list)
    for sides in forward.pair.measured.of("random"):
        layer = sides.either.layer
        if sides.either.values:
            outcomes[layer].append(sides)
            continue
        for call in (layer, *calls.around(layer)):
            for total, counts in zip(totals[call], _counts(sides), strict=True):
                total.update(counts)

    def has_same_outcomes(name: str) -> bool:
        # What differs in the usual passes differs here too, and has its change already.
        agree = (all(sides) and not _outcome_differs(forward, sides) for sides in outcomes[name])
        return bool(outcomes[name]) and (name in forward.origins or all(agree))

    return {
        call
        for call, (old, new) in totals.items()
        if _are_alike(old, new) and calls.results(call) and all(map(has_same_outcomes, calls.results(call)))
    }


def _outcome_differs(forward: Forward, sides: Sides) -> bool:
    return sides.values_differ(forward.limit(sides), _DRAWN_ROUNDING)


def _rare_outcomes(forward: Forward, found: dict[str, Change], ignored: set[str]) -> Iterator[Change]:
    """Yield the changes in the passes with other draws. `found` has the layers whose draws themselves changed."""
    pair, step = forward.pair, forward.pair.measured.step
    origins = {**{name: change.origin or name for name, change in found.items()}, **forward.origins}
    parts = {name: origins[layer.part_of] for name, layer in pair.new.items() if layer.part_of in found}
    drawn_by_step = {name: step for name in pair.new if step in found}
    explained = {**drawn_by_step, **forward.downstream_of({**parts, **origins})}
    for sides in sorted(forward.comparable("random"), key=lambda sides: pair.rank(sides.either.layer)):
        layer = sides.either.layer
        if layer not in origins and layer not in ignored and _outcome_differs(forward, sides):
            if layer not in explained:
                explained = {**forward.downstream_of({layer: layer}), **explained}
            # What a change to the forward pass explains has its own change already.
            if layer not in forward.upstream:
                yield pair.measured_change(sides, explained[layer])
