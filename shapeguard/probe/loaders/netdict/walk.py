"""Finds the layers that a config describes, in a built network that also holds RETURNN's helper layers."""

from __future__ import annotations

from typing import Any, Collection

from ...protocol.snapshot import Read
from ..returnn import eras
from .signature import is_option, layers_in

# The layers that `cond` and `masked_computation` hold: attribute, and the option that describes it.
_HELD = {
    "condition_layer": "condition",
    "true_layer": "true_layer",
    "false_layer": "false_layer",
    "sub_layer": "unit",
}


class Walk:
    """A network's `layers`, its `extern` data and each layer's `sources`, all by their full names."""

    def __init__(self, root: Any) -> None:
        self.extern = {f"data:{key}": data for key, data in root.extern_data.data.items()}
        self.layers: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._prefixes: dict[int, str] = {}
        self._add_net(root, "")
        # A key that `register_as_extern_data` made is that layer's output.
        self._registered = {
            f"data:{layer.register_as_extern_data}": name
            for name, layer in self.layers.items()
            if getattr(layer, "register_as_extern_data", None)
        }
        self.extern = {
            name: data for name, data in self.extern.items() if name not in self._registered and name not in self.layers
        }
        self.sources: dict[str, list[str]] = {}
        self.reads: dict[str, list[Read]] = {}
        for name, layer in list(self.layers.items()):
            self._set_reads(name, self._reads(name, layer))

    def data(self, name: str) -> Any:
        return self.layers[name].output if name in self.layers else self.extern[name]

    def same_step(self, name: str) -> set[str]:
        """Return the layer's sources, without those that it reads only from a loop's previous step."""
        return {read.source for read in self.reads[name] if not read.is_previous}

    def _add_net(self, net: Any, prefix: str, real: Collection[str] | None = None) -> None:
        """Add a net's layers, or only the `real` ones. Since commit 000833165 a loop's nets hold each other's too."""
        if net is None or id(net) in self._prefixes:
            return
        self._prefixes[id(net)] = prefix
        own = [
            (name, layer)
            for name, layer in sorted(net.layers.items())
            if layer.network is net and not _is_helper(layer) and (real is None or name in real)
        ]
        for name, layer in own:
            self._add(prefix + name, layer)
        for name, subnet in sorted(eras.subnetworks(net).items()):
            self._add_net(subnet, f"{prefix}{name}/")
        for name, extra in sorted(net.extra_nets.items()):
            if "_internal" not in name:
                self._add_net(extra, f"{prefix}{name}:")

    def _add(self, name: str, layer: Any) -> None:
        if name not in self.layers:
            self.layers[name] = layer
        self._names[id(layer)] = name
        cell = getattr(layer, "cell", None)
        if cell is not None and hasattr(cell, "layers_in_loop"):
            self._add_net(cell.net, name + "/", set(cell.layers_in_loop or ()))
            self._add_net(cell.input_layers_net, name + "/", set(cell.input_layers_moved_out))
            self._add_net(cell.output_layers_net, name + "/", set(cell.output_layers_moved_out))
        self._add_net(getattr(layer, "subnetwork", None), name + "/")
        for attribute, option in _HELD.items():
            held = getattr(layer, attribute, None)
            if held is not None and not _is_helper(held) and held.name == layer.name:
                self._add(f"{name}/{option}", held)

    def _set_reads(self, name: str, reads: list[Read]) -> None:
        self.reads[name] = list(dict.fromkeys(reads))
        self.sources[name] = list(dict.fromkeys(read.source for read in reads))

    def _reads(self, name: str, layer: Any) -> list[Read]:
        reads = [Read(item, "prev:" in dep.name) for dep in _dependencies(layer) for item in self._resolve(dep, set())]
        found = [f"{name}/{inner}" for inner in ("output", "end", *_HELD.values()) if f"{name}/{inner}" in self.layers]
        found += [f"data:{key}" for key in _targets(layer) if f"data:{key}" in self.extern]
        return [*reads, *(Read(source, False) for source in found)]

    def _resolve(self, layer: Any, seen: set[int]) -> list[str]:
        """Return the recorded layers that `layer` is, or is a view of."""
        if id(layer) in self._names:
            return [self._names[id(layer)]]
        if id(layer) in seen:
            return []
        seen.add(id(layer))
        prefix = self._prefixes.get(id(layer.network))
        if _is_data(layer):
            return self._resolve_data(layer, prefix, seen)
        name = (prefix or "") + (layer.name[len("prev:") :] if layer.name.startswith("prev:") else layer.name)
        if prefix is not None and name in self.layers:
            return [name]
        owner = name.rpartition("/")[0]
        if prefix is not None and "/" in layer.name and owner in self.layers:
            # A sub-layer, such as `split/0`. RETURNN makes it on demand, so it is recorded where it is read.
            self.layers[name] = layer
            self._set_reads(name, [Read(owner, False)])
            return [name]
        return [source for dep in _dependencies(layer) for source in self._resolve(dep, seen)]

    def _resolve_data(self, layer: Any, prefix: str | None, seen: set[int]) -> list[str]:
        key = layer.name.partition(":")[2] or layer.network.extern_data.default_input
        holder = self.layers.get(prefix[:-1]) if prefix else None
        name = f"data:{key}"
        is_input = key == "source" if hasattr(holder, "cell") else key == "data"
        if holder is not None and (is_input or (name not in self.extern and name not in self._registered)):
            return [source for dep in holder.sources for source in self._resolve(dep, seen)]
        return [name] if name in self.extern else [self._registered[name]] if name in self._registered else []


def _is_data(layer: Any) -> bool:
    return bool(layer.layer_class == "source" and layer.name.partition(":")[0] == "data")


def _is_helper(layer: Any) -> bool:
    from returnn.tf.layers.base import InternalLayer

    if type(layer).__name__ == "DataNotAvailableLayer":
        return bool(layer.name.partition(":")[0] == "data")
    is_internal = isinstance(layer, InternalLayer) or type(layer).__name__ == "_TemplateLayer"
    return is_internal or layer.name == ":i" or _is_data(layer)


def _dependencies(layer: Any) -> list[Any]:
    """Return the layers that it declares and those in its options, since not all classes declare them."""
    options, base = getattr(layer, "kwargs", None) or {}, getattr(layer, "base_layer", None)
    # Until d5abadcfa, `switch` also declares its constants.
    found = list(layers_in([*layer.get_dep_layers(), *(options[key] for key in options if is_option(key))]))
    return found if base is None else [base]


def _targets(layer: Any) -> list[str]:
    return [key for key in (layer.target, getattr(layer, "size_target", None)) if isinstance(key, str)]
