"""Finds the layers that exist on one side only."""

from collections.abc import Iterator

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.core.change import Change


def find(pair: SnapshotPair) -> Iterator[Change]:
    yield from (
        Change.in_layer(item, "layer", item.shape, None) for item in pair.old.values() if item.name not in pair.new
    )
    yield from (
        Change.in_layer(item, "layer", None, item.shape) for item in pair.new.values() if item.name not in pair.old
    )
