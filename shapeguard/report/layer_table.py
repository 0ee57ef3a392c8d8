"""Works out the table of `show`, and what each layer reads."""

from collections.abc import Sequence

from shapeguard.core.change import Lengths, Numbers
from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.protocol.snapshot import Layer, Read


def reads_of(layers: Sequence[Layer]) -> dict[str, list[Read]]:
    """Return what each layer reads. Of a golden's layers, only their order tells what is from the previous step."""
    place = {layer.name: index for index, layer in enumerate(layers)}
    return {
        layer.name: [
            Read(source, is_previous or place.get(source, -1) >= index)
            for source, is_previous in layer.reads or (Read(source, False) for source in layer.sources)
        ]
        for index, layer in enumerate(layers)
    }


def layer_rows(build: Build) -> list[dict[str, list[str]]]:
    """Return a row for each layer, which has the items of each column."""
    # Dynamic dims are numbered, so that one sees which axes are the same dim.
    numbers: dict[str | None, int] = {}
    layers, rows = build.snapshot.layers, []
    reads, has_values = reads_of(layers), any(layer.values or layer.not_run for layer in layers)
    for layer in layers:
        dynamic = [axis.dim for axis in layer.axes if axis.size is None and not axis.is_batch]
        dims = " ".join(f"d{numbers.setdefault(dim, len(numbers) + 1)}" if dim else "?" for dim in dynamic)
        row = {
            "layer": [layer.name],
            "class": [layer.layer_class],
            "shape": [str(layer.shape)],
            "dynamic dims": [dims],
            "signature": [" -> ".join("{" + ", ".join(side) + "}" for side in build.signatures.get(layer.name, ()))],
            "type": [str(part) for part in (layer.dtype, layer.sparse and layer.sparseness, layer.beam) if part],
            "from": list(map(str, reads[layer.name])),
            "variables": [str(item).removeprefix(layer.name + "/") for item in layer.variables],
        }
        if values := layer.values:
            row |= {
                "lengths": [str(Lengths(values.lengths))] if values.lengths else [],
                "values": [str(Numbers(values))],
            }
        elif has_values:
            row |= {"lengths": [], "values": [f"not run: {layer.not_run}"] if layer.not_run else []}
        rows.append(row)
    return rows
