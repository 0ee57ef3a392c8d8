"""Finds axes that were the same dim and no longer are, and the reverse.

Aligned axes pair a dim before with a dim after. While nothing changes, the pairs are one to one. Two pairs that share
their dim before are a split, and two that share their dim after are a merge. The change belongs to the first layer
that has both pairs among its sources and its output, since building a layer can merge dims that lie upstream of it.
Where no layer has both, it belongs to the one in which the later pair first occurs.
"""

from collections import defaultdict
from collections.abc import Iterator

from shapeguard.compare.alignment import DimPair, SnapshotPair
from shapeguard.core.change import Change, DimRelation, LayerAxis


def find(snapshots: SnapshotPair) -> Iterator[Change]:
    aligned = snapshots.aligned
    carried = {name: layer.dim_pairs for name, layer in aligned.items()}
    position = {name: index for index, name in enumerate(aligned)}
    first: dict[DimPair, LayerAxis] = {}
    touching: dict[DimPair, set[str]] = defaultdict(set)
    readers: dict[str, list[str]] = defaultdict(list)
    for name, layer in aligned.items():
        for pair, axis in carried[name].items():
            first.setdefault(pair, LayerAxis(layer.after, axis))
        for source in {name, *layer.before.sources, *layer.after.sources} & aligned.keys():
            readers[source].append(name)
            for pair in carried[source]:
                touching[pair].add(name)

    earlier: dict[tuple[int, str], list[DimPair]] = defaultdict(list)
    for pair, place in first.items():
        rivals = [*earlier[0, pair[0]], *earlier[1, pair[1]]]
        earlier[0, pair[0]].append(pair)
        earlier[1, pair[1]].append(pair)
        if not rivals:
            continue
        meetings = [(position[name], name, rival) for rival in rivals for name in touching[pair] & touching[rival]]
        _, blamed, rival = min(meetings, default=(0, place.layer.name, rivals[0]))
        is_static = place.axis is None or place.layer.axes[place.axis].size is not None
        level = "notice" if is_static else "change"
        old, new = (DimRelation(rival[side] == pair[side], (first[rival], place), blamed) for side in (0, 1))
        reached = [blamed]
        for name in reached:
            yield Change.in_layer(aligned[name].after, "dim_identity", old, new, level=level)
            if pair in carried[name]:
                reached += [reader for reader in readers[name] if pair in carried[reader] and reader not in reached]
