"""A config as plain values, and the ways to make it smaller."""

import ast
import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from shapeguard import configtext
from shapeguard.runner import Export
from shapeguard.snapshot import Layer

Place = tuple[Any, ...]
"""The keys that lead to a value, such as `("network", "dec", "unit", "prob", "loss")`."""
_INNER = ("unit", "subnetwork")
_OPAQUE = "#opaque"
_IMPORT = "from returnn.tf.util.data import DimensionTag"


@dataclass(frozen=True)
class Draft:
    values: dict[str, Any]
    definitions: tuple[str, ...]
    subject: str | None
    """The layer that must go on showing the change."""

    @classmethod
    def of(cls, export: Export, subject: str | None) -> Self:
        values = {**ast.literal_eval(export.settings), **ast.literal_eval(export.data)}
        return cls({**values, "network": ast.literal_eval(export.network)}, tuple(export.definitions), subject)

    def text(self, comment: str = "") -> str:
        body = configtext.render(self.values)
        used = [line for line in self.definitions if line != _IMPORT and line.partition(" ")[0] in body]
        return configtext.render(self.values, comment=comment, definitions=[_IMPORT, *used] if used else [])

    def opaque(self) -> dict[Place, str]:
        """The options and settings that cannot be written out, each with what it is."""
        return {
            place: what for place in self.options() if (what := _opaque(self._at(place))) and place[-1] not in _INNER
        }

    def layers(self) -> list[Place]:
        return list(_layers(self.values["network"], ("network",)))

    def options(self) -> list[Place]:
        """Everything but layers that might be left out."""
        data = [("extern_data", key) for key in self.values.get("extern_data", ())]
        owners = [*self.layers(), *(place for place in data if isinstance(self._at(place), dict))]
        settings = [(key,) for key in self.values if key not in ("network", "extern_data")]
        return [*settings, *data, *((*owner, key) for owner in owners for key in self._at(owner) if key != "class")]

    def without(self, places: list[Place]) -> "Draft":
        """A layer that goes hands its readers over to its own first source."""
        layers = set(self.layers())
        values = copy.deepcopy(self.values)
        for place in sorted(places, key=len, reverse=True):
            holder = _descend(values, place[:-1])
            gone = holder.pop(place[-1], None)
            if place in layers and isinstance(gone, dict):
                source = gone.get("from", "data")
                source = source[0] if isinstance(source, list | tuple) and source else source
                if isinstance(source, str):
                    holder.update({name: _renamed(item, {place[-1]: source}) for name, item in holder.items()})
        return Draft(values, self.definitions, self.subject)

    def cuts(self, layers: Mapping[str, Layer]) -> Iterator["Draft"]:
        """Much smaller drafts, the boldest first. `layers` tells the shapes of what is cut away."""
        place = self._place_of_subject()
        for depth in range(len(place), 0, -2) if place else ():
            net, name = self._at(place[: depth - 1]), place[depth - 1]
            prefix = "".join(f"{outer}/" for outer in place[1 : depth - 1 : 2])
            subject = (self.subject or "").removeprefix(prefix)
            kept = {name}
            while True:
                yield from self._fed(net, kept, name, subject, prefix, layers)
                wider = kept | {source for item in kept for source in _read_names(net[item]) if source in net}
                if wider == kept:
                    break
                # A few rounds, and then all that is upstream at once.
                kept = wider if len(kept) < 8 else _upstream(net, wider)
        yield self

    def _fed(
        self, net: dict[str, Any], kept: set[str], name: str, subject: str, prefix: str, layers: Mapping[str, Layer]
    ) -> Iterator["Draft"]:
        """The `kept` layers as a network of their own, with inputs in place of the layers that they read."""
        network = {item: copy.deepcopy(net[item]) for item in net if item in kept}
        if name != "output":
            network[name]["is_output_layer"] = True
        read = sorted({text for item in network.values() for text in _read_names(item, bare=False)} - kept)
        fed = {text: layer for text in read if (layer := _recorded(text, prefix, layers, kept))}
        if not fed:
            yield Draft({**self.values, "network": network}, self.definitions, subject)
            return
        old = self.values.get("extern_data", {})
        targets = {text: layers[f"data:{text}"] for text in read if f"data:{text}" in layers and text != "data"}
        extern = {**targets, **{layer.name[5:]: layer for layer in fed.values() if layer.name.startswith("data:")}}
        free = (key for key in ("data", *(f"input{number}" for number in range(len(fed)))) if key not in extern)
        keys = {text: layer.name[5:] if layer.name.startswith("data:") else next(free) for text, layer in fed.items()}
        inputs = {**extern, **{keys[text]: layer for text, layer in fed.items()}}
        names = {text: "data" if key == "data" else f"data:{key}" for text, key in keys.items()}
        network = {item: _renamed(options, names) for item, options in network.items()}
        settings = {key: value for key, value in self.values.items() if key not in ("num_inputs", "num_outputs")}
        for pin_feature_axis in (False, True):
            data, definitions = _extern_data(inputs, pin_feature_axis)
            data.update({key: old[key] for key in extern if key in old and not definitions})
            values = {key: value for key, value in settings.items() if key != "network"}
            yield Draft({**values, "extern_data": data, "network": network}, (*self.definitions, *definitions), subject)

    def _place_of_subject(self) -> Place:
        named = {"/".join(place[1::2]): place for place in self.layers()}
        name = self.subject or ""
        while name and name not in named:
            name = name.rpartition("/")[0]
        return named.get(name, ())

    def _at(self, place: Place) -> Any:
        return _descend(self.values, place)


def _descend(value: Any, place: Place) -> Any:
    for key in place:
        value = value.get(key, {})
    return value


def _is_net(value: Any) -> bool:
    return isinstance(value, dict) and "class" not in value and all(isinstance(item, dict) for item in value.values())


def _layers(net: dict[str, Any], place: Place) -> Iterator[Place]:
    for name, options in net.items():
        yield (*place, name)
        for key in _INNER:
            if _is_net(options.get(key)):
                yield from _layers(options[key], (*place, name, key))


def _opaque(value: Any) -> str | None:
    if isinstance(value, dict):
        return value.get(_OPAQUE) or _opaque(list(value.values()))
    return next(filter(None, map(_opaque, value)), None) if isinstance(value, list | tuple) else None


def _read_names(options: dict[str, Any], bare: bool = True) -> set[str]:
    """Every text in a layer's options that may name a layer beside it. `bare` drops `prev:` and sub-layer paths."""
    texts = set() if "from" in options else {"data"}
    pending = [(value, key in _INNER and _is_net(value)) for key, value in options.items() if key != "class"]
    for value, inner in pending:
        if inner:
            texts |= {
                text[5:] for item in value.values() for text in _read_names(item, False) if text.startswith("base:")
            }
        elif isinstance(value, str):
            texts.add(value)
        elif isinstance(value, dict | list | tuple):
            pending += [(item, False) for item in (value.values() if isinstance(value, dict) else value)]
    return {text.removeprefix("prev:").partition("/")[0] for text in texts} if bare else texts


def _upstream(net: dict[str, Any], names: set[str]) -> set[str]:
    reached = list(names)
    for name in reached:
        reached += [source for source in _read_names(net[name]) if source in net and source not in reached]
    return set(reached)


def _recorded(text: str, prefix: str, layers: Mapping[str, Layer], kept: set[str]) -> Layer | None:
    """The layer that `text` names from inside `prefix`, unless it is one of the `kept`."""
    if text.removeprefix("prev:").partition("/")[0] in kept:
        return None
    while text.startswith("base:"):
        text, prefix = text[5:], prefix[:-1].rpartition("/")[0] + "/" * (prefix.count("/") > 1)
    if text in ("data", "data:source"):
        holder = layers.get(prefix[:-1])
        return layers.get(holder.sources[0] if holder and holder.sources else "data:data")
    return layers.get(text if text.startswith("data:") else prefix + text.removeprefix("prev:"))


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return names.get(value, value)
    if isinstance(value, list | tuple):
        return type(value)(_renamed(item, names) for item in value)
    if not isinstance(value, dict):
        return value
    from_inside = {f"base:{old}": f"base:{new}" for old, new in names.items()}
    return {
        key: item if key == "class" else _renamed(item, from_inside if key in _INNER and _is_net(item) else names)
        for key, item in value.items()
    }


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
