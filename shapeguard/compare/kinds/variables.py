"""Finds changes to what a checkpoint holds. Variables are matched by name, whichever layer has them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.core.change import Change
from shapeguard.probe.protocol.snapshot import Layer, Variable


def find(pair: SnapshotPair) -> Iterator[Change]:
    old, new = (
        {variable.name: (layer, variable) for layer in side.values() for variable in layer.variables}
        for side in (pair.old, pair.new)
    )
    gone: dict[str, list[Variable]] = defaultdict(list)
    come: dict[str, list[Variable]] = defaultdict(list)
    for name, (layer, variable) in old.items():
        if name not in new:
            gone[layer.name].append(variable)
    for name, (layer, variable) in new.items():
        if name not in old:
            come[layer.name].append(variable)
        elif old[name][1] != variable:
            yield _change(layer, old[name][1], variable)
    for name in {**gone, **come}:
        for one, other in _renamed(gone[name], come[name]):
            yield _change(pair.layer(name), one, other)


def _renamed(gone: list[Variable], come: list[Variable]) -> Iterator[tuple[Variable | None, Variable | None]]:
    """Pair each variable that a layer loses with one of the same sizes that it gains, or with None."""

    def sizes(variable: Variable) -> tuple[int | None, ...]:
        return tuple(size for size in variable.shape if size != 1)

    for shape in dict.fromkeys(map(sizes, (*gone, *come))):
        yield from zip_longest(*([item for item in side if sizes(item) == shape] for side in (gone, come)))


def _change(layer: Layer, one: Variable | None, other: Variable | None) -> Change:
    fits = other is None or (one is not None and replace(one, trainable=other.trainable) == other)
    return Change.in_layer(layer, "params", one, other, breaks_checkpoints=not fits)
