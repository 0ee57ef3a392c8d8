"""Tensors that are recorded beside a layer's first result. Their changes are told of the layer that has them."""

from collections.abc import Mapping

from msgspec.structs import replace

from shapeguard.core.change import Change
from shapeguard.probe.protocol.snapshot import Layer, Snapshot


def without_lone_inputs(before: Snapshot, after: Snapshot) -> tuple[Snapshot, Snapshot]:
    """How many arguments a layer takes is no change. The readers of one that goes get its sources."""
    shared = {layer.name for layer in before.layers} & {layer.name for layer in after.layers}

    def stripped(snapshot: Snapshot) -> Snapshot:
        lone: dict[str, tuple[str, ...]] = {}
        kept = []
        for layer in snapshot.layers:
            sources = tuple(dict.fromkeys(name for source in layer.sources for name in lone.get(source, (source,))))
            if layer.is_input and layer.name not in shared:
                lone[layer.name] = sources
            else:
                kept.append(replace(layer, sources=sources))
        return Snapshot(tuple(kept))

    return stripped(before), stripped(after)


def told_of_owners(changes: list[Change], layers: Mapping[str, Layer]) -> list[Change]:
    def owner(name: str | None) -> str | None:
        return (layers[name].part_of if name in layers and name else None) or name

    told = []
    for change in changes:
        layer, name, origin = layers[change.layer or ""], owner(change.layer), owner(change.caused_by)
        # An input that merely follows is told by its source and by the layer that takes it.
        if layer.is_input and change.caused_by:
            continue
        if layer.part_of:
            where = f"in what it hands to {layer.name.rpartition('(')[0]}" if layer.is_input else f"in {layer.name}"
            layer_class = layers[layer.part_of].layer_class if layer.part_of in layers else None
            change = replace(change, layer=name, layer_class=layer_class, part=layer.name, note=change.note or where)
        told.append(replace(change, caused_by=None if origin == name else origin))
    return told
