"""Finds changes to what a checkpoint holds. Variables are matched by name, whichever layer has them."""

from collections.abc import Iterator
from dataclasses import replace

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.core.change import Change


def find(pair: SnapshotPair) -> Iterator[Change]:
    old, new = (
        {item.name: (layer.name, replace(item, seed=None)) for layer in side.values() for item in layer.variables}
        for side in (pair.old, pair.new)
    )
    for name, (layer, _) in {**old, **new}.items():
        one, other = (side[name][1] if name in side else None for side in (old, new))
        if one != other:
            fits = other is None or (one is not None and replace(one, trainable=other.trainable) == other)
            yield Change.in_layer(pair.layer(layer), "params", one, other, breaks_checkpoints=not fits)
