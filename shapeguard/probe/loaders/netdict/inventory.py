"""Takes the inventory of a net dict: what each layer was given, and what RETURNN has made of that.

RETURNN builds a copy of the net dict in which each layer, and each description of axes, carries a tag. So a hook can
tell which layer and which option a call is for, however deep in a loop or a subnetwork it comes.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import re
import sys
from typing import Any, Iterator

from ... import failure
from ...protocol.inventory import AxisUse, Inventory, NamedAxis, WrittenLayer, as_source
from ..returnn.config import LoadedConfig

_DESCRIBES_AXES = re.compile(r"ax[ie]s|^(red|var)[12]$|^(reduce|perm|dropout_noise_shape|set_dim_tags)$")
_DATASETS = "train", "dev", "eval", "eval_datasets"
_NETS = "unit", "subnetwork"
_HELD_LAYERS = "unit", "condition", "true_layer", "false_layer"


class _TaggedLayer(dict):  # type: ignore[type-arg]
    number: int | None = None

    def copy(self) -> _TaggedLayer:
        copy = _TaggedLayer(self)
        copy.number = self.number
        return copy


class _TaggedText(str):
    option: str


class _TaggedNumber(int):
    option: str


def tagged(net_dict: dict[str, Any], inventory: Inventory) -> dict[str, Any]:
    """List the layers, and return a net dict whose construction completes their entries."""
    _Watcher(inventory.layers).install()
    return _tagged_net(net_dict, (), "", inventory.layers)


def outline(net_dict: dict[str, Any]) -> str:
    """Return a text for a net dict, without what may change in each epoch: floats, file names, remarks and datasets."""
    layers = {name: layer for name, layer in net_dict.items() if not name.startswith("#")}
    settings = {key: value for key, value in net_dict.get("#config", {}).items() if key not in _DATASETS}
    return re.sub(r"\d+\.\d+(e-?\d+)?|\d+e-\d+|'filename': '[^']*'", "0", as_source([layers, settings]))


def graph_digest() -> str:
    import tensorflow as tf

    graph = tf.compat.v1.get_default_graph().as_graph_def()
    return hashlib.sha256(graph.SerializeToString(deterministic=True)).hexdigest()


def add_stages(inventory: Inventory, loaded: LoadedConfig, built: str) -> None:
    """Note the networks of the other epochs. `built` is the outline of the one that was built."""
    first: dict[str, int] = {}
    with failure.config_code():
        for epoch, net_dict in loaded.stages():
            first.setdefault(outline(net_dict), epoch)
    inventory.stages = [epoch for text, epoch in first.items() if text != built]
    pretrain = loaded.config.typed_value("pretrain")
    inventory.has_pretrain_callback = isinstance(pretrain, dict) and callable(pretrain.get("construction_algo"))


def _is_layer(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("class"), str)


def _tagged_net(net: dict[str, Any], path: tuple[str, ...], prefix: str, found: list[WrittenLayer]) -> dict[str, Any]:
    return {
        name: _tagged_layer(layer, (*path, name), prefix + name, found) if _is_layer(layer) else layer
        for name, layer in net.items()
    }


def _tagged_layer(layer: dict[str, Any], path: tuple[str, ...], name: str, found: list[WrittenLayer]) -> _TaggedLayer:
    from returnn.tf.network import get_layer_class

    copy, written = _TaggedLayer(layer), WrittenLayer(name, path, getattr(layer["class"], "site", None), {})
    copy.number = len(found)
    found.append(written)
    # An unknown class is the build's to report, if it needs the layer at all.
    with contextlib.suppress(Exception):
        constructors = _constructors(get_layer_class(layer["class"]))
        written.defaults, written.switches = _defaults(*constructors), _switches(*constructors)
    for key, value in layer.items():
        if key in _HELD_LAYERS and _is_layer(value):
            copy[key] = _tagged_layer(value, (*path, key), f"{name}/{key}", found)
        elif key in _NETS and isinstance(value, dict):
            copy[key] = _tagged_net(value, (*path, key), name + "/", found)
        else:
            written.options[key] = as_source(value)
            copy[key] = _tagged_axes(value, key) if _DESCRIBES_AXES.search(key) else value
    return copy


def _tagged_axes(value: Any, option: str) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_tagged_axes(item, option) for item in value)
    if type(value) is dict:
        return {_tagged_axes(key, option): _tagged_axes(item, option) for key, item in value.items()}
    if type(value) not in (str, int):
        return value
    leaf = _TaggedText(value) if isinstance(value, str) else _TaggedNumber(value)
    leaf.option = option
    return leaf


def _tagged_leaves(value: Any) -> Iterator[_TaggedText | _TaggedNumber]:
    if isinstance(value, (list, tuple)):
        yield from (leaf for item in value for leaf in _tagged_leaves(item))
    elif isinstance(value, (_TaggedText, _TaggedNumber)):
        yield value


class _Watcher:
    def __init__(self, layers: list[WrittenLayer]) -> None:
        from returnn.tf.util.data import Data

        self._layers, self._resolve = layers, Data.get_axes_from_description
        self._trial: list[int] | None = None
        """While we resolve a description ourselves: the versions that forbid it."""

    def install(self) -> None:
        from returnn.tf.network import TFNetwork
        from returnn.tf.util.data import Data
        from returnn.util import basic

        create = TFNetwork._create_layer

        def create_layer(network: Any, *args: Any, **options: Any) -> Any:
            written, _ = self._under_construction()
            if written:
                written.inputs = tuple(self._named_axes(item.output) for item in options.get("sources") or ())
            layer = create(network, *args, **options)
            if written:
                written.defaults.update(_inner_defaults(layer, options))
                written.variables = tuple(sorted(item.name.rpartition(":")[0] for item in layer.params.values()))
                written.is_constructed, written.output = True, self._named_axes(layer.output)
            return layer

        def resolve(data: Any, axes: Any, *args: Any, **options: Any) -> Any:
            for leaf in _tagged_leaves(axes) if self._trial is None else ():
                self._note_use(data, leaf, *args, **options)
            return self._resolve(data, axes, *args, **options)

        TFNetwork._create_layer, Data.get_axes_from_description = create_layer, resolve
        if hasattr(basic, "BehaviorVersion"):
            usual = basic.BehaviorVersion.require

            def require(cls: type, condition: Any, message: str, version: int) -> None:
                if self._trial is not None:
                    self._trial += [] if condition else [version]
                    return
                written = None if condition else self._under_construction()[0]
                if written and version not in written.rejected_from:
                    written.rejected_from.append(version)
                usual(condition, message, version)

            basic.BehaviorVersion.require = classmethod(require)

    def _under_construction(self) -> tuple[WrittenLayer | None, bool]:
        """Return the innermost layer that is being constructed, and whether only its template is."""
        frame, is_template = sys._getframe(2), True
        while frame.f_back and frame.f_code.co_name != "construct_layer":
            frame, is_template = frame.f_back, is_template and frame.f_code.co_name != "_create_layer"
        number = getattr(frame.f_locals.get("layer_desc"), "number", None)
        return None if number is None else self._layers[number], is_template

    def _selected(self, data: Any, description: Any, *args: Any, **options: Any) -> tuple[list[int] | None, int | None]:
        """Return the axes that a description selects, or None if it fails, and the first version that forbids it."""
        versions: list[int] = []
        self._trial, axes = versions, None
        with contextlib.suppress(Exception):
            axes = [int(axis) for axis in self._resolve(data, description, *args, **options)]
        self._trial = None
        return axes, min(versions, default=None)

    def _note_use(self, data: Any, leaf: _TaggedText | _TaggedNumber, *args: Any, **options: Any) -> None:
        written, is_template = self._under_construction()
        axes, rejected_from = self._selected(data, leaf, *args, **options)
        if written and axes is not None:
            named = self._named_axes(data)
            use = AxisUse(leaf.option, repr(leaf), tuple(named[axis] for axis in axes), is_template, rejected_from)
            # A loop's first templates are made from guesses, so the last one counts.
            others = [item for item in written.axis_uses if item[:2] != use[:2] or item.is_template != is_template]
            written.axis_uses = [*others, use]

    def _named_axes(self, data: Any) -> tuple[NamedAxis, ...]:
        named = []
        for axis, (size, tag) in enumerate(zip(data.batch_shape, data.get_batch_shape_dim_tags())):
            description = tag.description or ""
            names = ["B", "T", "F", f"dim:{size}", "spatial", f"stag:{description}", f"tag:{description}"]
            # These count among the axes whose description has the text, which for an empty text is all.
            names += [f"stag-single:{index}:{text}" for text in (description, "") for index in range(data.batch_ndim)]
            fitting = (name for name in dict.fromkeys(names) if self._selected(data, name)[0] == [axis])
            named.append(NamedAxis(axis, None if size is None else int(size), tuple(fitting)))
        return tuple(named)


def _defaults(*functions: Any, prefix: str = "") -> dict[str, str]:
    """Return the default of each parameter, from the first function that has it."""
    parameters = (item for function in reversed(functions) for item in inspect.signature(function).parameters.values())
    return {prefix + item.name: as_source(item.default) for item in parameters if item.default is not item.empty}


def _switches(*functions: Any) -> tuple[str, ...]:
    documented = (name for item in functions for name in re.findall(r":param \S*bool\S* (\w+):", item.__doc__ or ""))
    declared = (name for item in functions for name, kind in item.__annotations__.items() if "bool" in str(kind))
    return (*documented, *declared)


def _constructors(cls: type) -> list[Any]:
    return [vars(base)["__init__"] for base in cls.__mro__[:-1] if "__init__" in vars(base)]


def _inner_defaults(layer: Any, options: dict[str, Any]) -> dict[str, str]:
    """Return the defaults of a layer's loss, cell and batch norm, each after the option that holds its options."""
    found = {}
    for option, part in (("loss_opts", options.get("loss")), ("unit_opts", getattr(layer, "cell", None))):
        if part is not None and not hasattr(part, "net_dict"):
            found.update(_defaults(*_constructors(type(part)), prefix=f"{option}."))
    if getattr(layer, "use_batch_norm", False):
        found.update(_defaults(layer.batch_norm, prefix="" if layer.layer_class == "batch_norm" else "batch_norm."))
    return found
