"""Plans the further runs of an inspection, which tell a refactor from an edit where another change is near.

The old tensor must not replace one whose meaning a refactor has changed. So each run spares some tensors.
"""

import itertools
from collections.abc import Iterable

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.calls import Calls
from shapeguard.compare.refactors import may_be_refactor
from shapeguard.core.change import Change
from shapeguard.core.graph import reached_from
from shapeguard.core.kinds import STEP_KINDS

_MOST_RUNS = 8


def spared_layers(pair: SnapshotPair, causes: Iterable[Change]) -> list[tuple[str, ...]]:
    """Return for each further run the tensors that it spares, as they may only be refactored."""
    calls, forward = Calls(pair), [cause for cause in causes if cause.kind not in STEP_KINDS]
    candidates = [cause for cause in forward if may_be_refactor([cause]) and calls.around(cause.tensor)]
    origins = {cause.tensor for cause in forward if cause.kind != "params"}
    runs = [_inside_calls_on_other_inputs(pair, calls, candidates)]
    runs += (_on_the_way_to_a_cause(pair, name, origins) for name in dict.fromkeys(item.tensor for item in candidates))
    return list(itertools.islice(filter(None, runs), _MOST_RUNS))


def _inside_calls_on_other_inputs(pair: SnapshotPair, calls: Calls, causes: Iterable[Change]) -> tuple[str, ...]:
    """Return the inner tensors of the calls around these causes, where the inputs of the call have changed too."""
    differing = {layer.call for name, layer in pair.new.items() if layer.is_input and _has_other_numbers(pair, name)}
    found: set[str] = set()
    for cause in causes:
        comparable = (
            call for call in calls.around(cause.tensor) if set(calls.results(call)) <= pair.fingerprints.keys()
        )
        found.update(itertools.islice(comparable, 1))
    return tuple(calls.inside(found & differing))


def _on_the_way_to_a_cause(pair: SnapshotPair, origin: str, causes: set[str]) -> tuple[str, ...]:
    """Return a cause and the tensors that only it affects, if one of their readers is a cause, which may undo it."""
    others = causes - pair.upstream_of([origin])
    own = reached_from([origin], pair.readers).keys() - reached_from(others, pair.readers).keys()
    is_read = any(reader in others for name in own for reader in pair.readers.get(name, ()))
    return tuple(sorted(own)) if is_read else ()


def _has_other_numbers(pair: SnapshotPair, name: str) -> bool:
    return any(old != new for old, new in pair.fingerprints.get(name, {}).values())
