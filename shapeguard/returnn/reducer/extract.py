"""Extracts the changed layer from a network, and replaces its sources with inputs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from shapeguard.probe.protocol.snapshot import Layer
from shapeguard.returnn import configtext
from shapeguard.returnn.reducer.draft import INNER, Draft, Place, is_net, renamed

_FEW_LAYERS = 8


def extracts(draft: Draft, layers: Mapping[str, Layer]) -> Iterator[Draft]:
    """Yield ever larger parts around the subject, and last the whole draft. `layers` are those of its snapshot."""
    place = _place_of_subject(draft)
    for depth in range(len(place), 0, -2):
        net, name = draft.at(place[: depth - 1]), place[depth - 1]
        prefix = "".join(f"{outer}/" for outer in place[1 : depth - 1 : 2])
        for kept in _widening(net, name):
            network = {item: options for item, options in net.items() if item in kept}
            network[name] = {**net[name], "is_output_layer": True}
            subject = (draft.subject or "").removeprefix(prefix)
            part = Draft({**draft.values, "network": network}, draft.definitions, subject)
            yield from _with_inputs(part, prefix, layers)
    yield draft


def _place_of_subject(draft: Draft) -> Place:
    named = {"/".join(place[1::2]): place for place in draft.layers()}
    name = draft.subject or ""
    while name and name not in named:
        name = name.rpartition("/")[0]
    return named.get(name, ())


def _widening(net: dict[str, Any], name: str) -> Iterator[set[str]]:
    """Yield the layer alone, then with its sources, and so on. Past a few layers, all upstream ones come at once."""
    kept = {name}
    while True:
        wider = kept | {source for item in kept for source in _read_names(net[item]) if source in net}
        if len(kept) <= _FEW_LAYERS or wider == kept:
            yield kept
        if wider == kept:
            return
        kept = wider


def _with_inputs(part: Draft, prefix: str, layers: Mapping[str, Layer]) -> Iterator[Draft]:
    """Give a part, taken from inside the layer `prefix`, an input for each layer that it reads and lacks."""
    network = part.values["network"]
    read = sorted({text for options in network.values() for text in _read_names(options, bare=False)} - network.keys())
    missing = {text: layer for text in read if (layer := _recorded(text, prefix, layers, set(network)))}
    if all(layer.layer_class == "extern_data" for layer in missing.values()) and not prefix:
        yield part
        return
    # Extern data keep their keys, since `target` names them without the `data:`.
    keys = {
        text: layer.name.removeprefix("data:") for text, layer in missing.items() if layer.layer_class == "extern_data"
    }
    inputs = {text: layers[f"data:{text}"] for text in read if f"data:{text}" in layers and text != "data"}
    taken = {*keys.values(), *inputs}
    free = (key for key in ("data", *(f"input{number}" for number in range(len(missing)))) if key not in taken)
    keys = {text: keys.get(text) or next(free) for text in missing}
    inputs.update({keys[text]: layer for text, layer in missing.items()})
    names = {text: "data" if key == "data" else f"data:{key}" for text, key in keys.items()}
    network = {name: renamed(options, names) for name, options in network.items()}
    settings = {key: value for key, value in part.values.items() if key not in ("num_inputs", "num_outputs", "network")}
    for pin_feature_axis in (False, True):
        data, definitions = _extern_data(inputs, pin_feature_axis)
        values = {**settings, "extern_data": data, "network": network}
        yield Draft(values, (*part.definitions, *definitions), part.subject)


def _read_names(options: dict[str, Any], bare: bool = True) -> set[str]:
    """Return every string in a layer's options that may name another layer. `bare` drops `prev:` and sub-layers."""
    texts = set() if "from" in options else {"data"}
    pending = [(value, key in INNER and is_net(value)) for key, value in options.items() if key != "class"]
    for value, inner in pending:
        if inner:
            read = (text for item in value.values() for text in _read_names(item, bare=False))
            texts |= {text.removeprefix("base:") for text in read if text.startswith("base:")}
        elif isinstance(value, str):
            texts.add(value)
        elif isinstance(value, dict | list | tuple):
            pending += [(item, False) for item in (value.values() if isinstance(value, dict) else value)]
    return {text.removeprefix("prev:").partition("/")[0] for text in texts} if bare else texts


def _recorded(text: str, prefix: str, layers: Mapping[str, Layer], kept: set[str]) -> Layer | None:
    """Return the layer that `text` names from inside `prefix`, unless it is one of the `kept`."""
    if text.removeprefix("prev:").partition("/")[0] in kept:
        return None
    while text.startswith("base:"):
        text, prefix = text.removeprefix("base:"), prefix[: prefix.rfind("/", 0, -1) + 1]
    # Inside a rec layer or a subnetwork, these name its own sources.
    if own := re.fullmatch(r"data(:source|:(\d+))?", text):
        sources = layers[prefix[:-1]].sources if prefix[:-1] in layers else ()
        return layers.get(next(iter(sources[int(own[2] or 0) :]), "data:data"))
    return layers.get(text if text.startswith("data:") else prefix + text.removeprefix("prev:"))


def _extern_data(inputs: Mapping[str, Layer], pin_feature_axis: bool) -> tuple[dict[str, Any], list[str]]:
    times = [layer.axes[layer.time_axis].dim for layer in inputs.values() if layer.time_axis is not None]
    shared = list(dict.fromkeys(dim for dim in times if dim and times.count(dim) > 1))
    data = {}
    for key, layer in inputs.items():
        batch = next((index for index, axis in enumerate(layer.axes) if axis.is_batch), None)
        options: dict[str, Any] = {"shape": tuple(axis.size for axis in layer.axes if not axis.is_batch)}
        options.update(batch_dim_axis=batch, time_dim_axis=layer.time_axis, dtype=layer.dtype)
        if layer.sparse:
            options.update(sparse=True, dim=layer.sparse.size)
        elif pin_feature_axis:
            options["feature_dim_axis"] = layer.feature_axis
        if layer.time_axis is not None and (time := layer.axes[layer.time_axis].dim) in shared:
            options["same_dim_tags_as"] = {"t": configtext.code(f"time{shared.index(time or '')}")}
        data[key] = {**options, "available_for_inference": True}
    tag = "DimensionTag(kind=DimensionTag.Types.Spatial, description='time{}', dimension=None)"
    return data, [f"time{number} = {tag.format(number)}" for number in range(len(shared))]
