"""Finds the seeds that give the new side the old weights, where its own seeds differ, as after a rename."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from shapeguard.compare.renames import Renames
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import Seeds
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.snapshot import Layer, Snapshot

# Each order of parallel layers takes a build. This is enough for a query, a key and a value.
_MOST_PARALLEL = 3


def best_seeds(
    before: Snapshot, renames: Renames, build: Callable[[Seeds], Snapshot | None], tolerance: Tolerance
) -> Seeds:
    """Return the seeds that give each variable its old values. `build` builds the new side with seeds.

    Position does not tell renamed layers apart that read the same input, as they may be called in any order. So each
    order is tried, and the first with the fewest changes in values is taken.
    """
    seeds = renames.seeds()
    rebuilt = build(seeds) if seeds else None
    groups = _parallel_layers(rebuilt, set(renames.variables.values())) if rebuilt else []
    if not groups:
        return seeds
    counts = {}
    for each in _in_every_order(seeds, groups):
        if snapshot := build(each):
            counts[each] = sum(change.kind == "values" for change in compare(before, snapshot, tolerance))
            if not counts[each]:
                break
    return min(counts, key=counts.__getitem__, default=seeds)


def _parallel_layers(snapshot: Snapshot, renamed: set[str]) -> list[list[Layer]]:
    """Return the groups of renamed layers that have the same class, the same shapes and the same input."""
    inputs = {layer.name: layer.sources for layer in snapshot.layers if layer.is_input}
    groups: dict[Hashable, list[Layer]] = defaultdict(list)
    for layer in snapshot.layers:
        if layer.variables and all(item.seed and item.name in renamed for item in layer.variables):
            sources = tuple(inputs.get(source, source) for source in layer.sources)
            groups[layer.layer_class, sources, tuple(item.shape for item in layer.variables)].append(layer)
    return [group for group in groups.values() if 1 < len(group) <= _MOST_PARALLEL]


def _in_every_order(seeds: Seeds, groups: list[list[Layer]]) -> Iterator[Seeds]:
    """Yield the seeds, first as they are. Groups of one size change their order together, as repeated blocks do."""
    orders = [list(itertools.permutations(group)) for group in groups]
    for index in range(max(map(len, orders))):
        exchanged = dict(seeds)
        for group, order in zip(groups, orders, strict=True):
            for layer, other in zip(group, order[index % len(order)], strict=True):
                pairs = zip(layer.variables, other.variables, strict=True)
                exchanged.update((own.name, given.seed) for own, given in pairs)
        yield tuple(exchanged.items())
