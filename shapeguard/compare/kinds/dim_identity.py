"""Changes in which axes are the same dim.

Aligned axes pair a dim before with a dim after. While nothing changes, the pairs are one to one. Two pairs that share
their dim before are a split, and two that share their dim after are a merge. The change belongs to the first layer
that has both pairs among its sources and its output, since building a layer can merge dims that lie upstream of it.
Where no layer has both, it belongs to the one in which the later pair first occurs.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from shapeguard.compare.alignment import Aligned, DimPair
from shapeguard.core import notation
from shapeguard.core.change import Change, Level


@dataclass(frozen=True)
class _Place:
    layer: Aligned
    old: int | None
    new: int | None

    @property
    def name(self) -> str:
        layer = self.layer.after
        return f"{layer.name} " + (notation.sparse(layer) if self.new is None else notation.shape(layer, self.new))

    @property
    def is_static(self) -> bool:
        return self.new is None or self.layer.after.axes[self.new].size is not None


def identity_changes(aligned: dict[str, Aligned]) -> Iterator[tuple[Change, bool]]:
    """Each change, and whether the layer merely carries on a dim that changed in one of its sources."""
    carried = {name: layer.dim_pairs for name, layer in aligned.items()}
    position = {name: index for index, name in enumerate(aligned)}
    first: dict[DimPair, _Place] = {}
    touching: dict[DimPair, set[str]] = defaultdict(set)
    readers: dict[str, list[str]] = defaultdict(list)
    for name, layer in aligned.items():
        for pair, axes in carried[name].items():
            first.setdefault(pair, _Place(layer, *axes))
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
        _, blamed, rival = min(meetings, default=(0, place.layer.after.name, rivals[0]))
        level: Level = "notice" if place.is_static else "change"
        both = f"{first[rival].name} and {place.name}"
        same, apart = f"one dim: {both}", f"two dims: {both}"
        before, after = (same, apart) if rival[0] == pair[0] else (apart, same)
        reached = [blamed]
        for name in reached:
            layer_class = aligned[name].after.layer_class
            yield Change(name, "dim_identity", before, after, level, layer_class=layer_class), name != blamed
            if pair in carried[name]:
                reached += [reader for reader in readers[name] if pair in carried[reader] and reader not in reached]
