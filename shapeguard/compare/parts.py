"""Attributes changes in a module's extra outputs, and in the inputs that it passes to submodules, to that module."""

import dataclasses
import itertools

import msgspec

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.core.change import Change
from shapeguard.probe.protocol.snapshot import Layer, Snapshot


def without_one_sided_inputs(before: Snapshot, after: Snapshot) -> tuple[Snapshot, Snapshot]:
    """Drop the arguments that only one side has, which is not a change. Layers that read one get its sources.

    The same goes for the layers that a side lacks because it has no values.
    """
    have_values = before.has_values and after.has_values
    shared = {layer.name for layer in before.layers} & {layer.name for layer in after.layers}

    # A plain tuple may have become a named one, or the other way round.
    have_fields = all(any(layer.is_field for layer in side.layers) for side in (before, after))

    def is_optional(layer: Layer) -> bool:
        return layer.is_input or (layer.needs_values and not have_values) or (layer.is_field and not have_fields)

    def stripped(snapshot: Snapshot) -> Snapshot:
        dropped: dict[str, Layer] = {}
        kept = []
        for layer in snapshot.layers:
            if not dropped.keys().isdisjoint(layer.sources):
                sources = (dropped[source].sources if source in dropped else (source,) for source in layer.sources)
                shares = dropped.get(layer.shares_sources or "", layer).shares_sources
                flat = tuple(dict.fromkeys(itertools.chain(*sources)))
                layer = dataclasses.replace(layer, sources=flat, shares_sources=shares)
            if is_optional(layer) and layer.name not in shared:
                dropped[layer.name] = layer
            else:
                kept.append(layer)
        return dataclasses.replace(snapshot, layers=tuple(kept))

    return stripped(before), stripped(after)


def attribute_to_parent_layer(changes: list[Change], pair: SnapshotPair) -> list[Change]:
    def parent_of(name: str | None) -> str | None:
        return next((layer.part_of for layer in pair.sides(name or "") if layer.part_of), name)

    attributed = []
    for change in changes:
        name, origin = parent_of(change.layer), parent_of(change.caused_by)
        # The step itself is no layer.
        layer = pair.layer(change.layer) if change.layer in pair.position else None
        # An effect in an argument shows already in its source and in the layer that takes it.
        if layer and layer.is_input and change.caused_by:
            continue
        if layer and layer.part_of:
            where = f"in what it hands to {layer.name.rpartition('(')[0]}" if layer.is_input else f"in {layer.name}"
            parent = pair.layer(layer.part_of) if layer.part_of in pair.position else None
            code = {"layer_class": parent and parent.layer_class, "place": parent and parent.place}
            note = "; ".join(filter(None, (where, change.note)))
            change = msgspec.structs.replace(change, layer=name, part=layer.name, note=note, **code)
        attributed.append(msgspec.structs.replace(change, caused_by=None if origin == name else origin))
    return attributed
