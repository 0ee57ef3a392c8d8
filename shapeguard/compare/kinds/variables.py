"""Changes to what a checkpoint holds. Variables are matched by name, whichever layer has them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest

from msgspec.structs import replace

from shapeguard.core import notation
from shapeguard.core.change import Change
from shapeguard.probe.protocol.snapshot import Layer, Snapshot, Variable

VariablePair = tuple[Variable | None, Variable | None]


def variable_changes(before: Snapshot, after: Snapshot) -> Iterator[tuple[Change, VariablePair]]:
    old, new = (
        {variable.name: (layer, variable) for layer in snapshot.layers for variable in layer.variables}
        for snapshot in (before, after)
    )
    layers = {layer.name: layer for layer in (*before.layers, *after.layers)}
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
            yield _change(layers[name], one, other)


def _renamed(gone: list[Variable], come: list[Variable]) -> Iterator[VariablePair]:
    """Within a layer, a variable that goes and one of the same sizes that comes are told as a renaming."""

    def sizes(variable: Variable) -> tuple[int | None, ...]:
        return tuple(size for size in variable.shape if size != 1)

    for shape in dict.fromkeys(map(sizes, (*gone, *come))):
        yield from zip_longest(*([item for item in side if sizes(item) == shape] for side in (gone, come)))


def _change(layer: Layer, one: Variable | None, other: Variable | None) -> tuple[Change, VariablePair]:
    before, after = (None if item is None else notation.variable(item) for item in (one, other))
    fits = other is None or (one is not None and replace(one, trainable=other.trainable) == other)
    change = Change(layer.name, "params", before, after, layer_class=layer.layer_class, breaks_checkpoints=not fits)
    return change, (one, other)
