"""Hides the differences between RETURNN's old and new APIs. It looks at the objects, and never at a date or version."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
from types import FrameType
from typing import Any, Hashable, Iterator

from ...protocol.literals import base_dim
from ...tracking import footprint

_EXCHOOK = "returnn.util.better_exchook"


def import_returnn() -> None:
    """Import what every case needs. An error here makes the revision untestable."""
    for name in ("config", "log", "util.basic"):
        importlib.import_module("returnn." + name)
    from returnn.log import log

    log.initialize(verbosity=[2])
    # It prints every local of every frame, also for the errors that template construction goes on to ignore.
    if importlib.util.find_spec(_EXCHOOK):
        vars(importlib.import_module(_EXCHOOK))["format_tb"] = lambda *args, **options: []
    vocabulary_module()


def make_global(config: Any) -> None:
    import returnn.config

    if hasattr(returnn.config, "set_global_config"):
        returnn.config.set_global_config(config)
    else:
        importlib.import_module("returnn.__main__").config = config  # type: ignore[attr-defined]


def set_behavior_version(config: Any) -> None:
    from returnn.util import basic

    # Both `set(None)` and `set(0)` fail on some commits.
    if hasattr(basic, "BehaviorVersion") and config.value("behavior_version", None) is not None:
        basic.BehaviorVersion.set(config.int("behavior_version", None))


def select_tensorflow() -> None:
    from returnn.util.basic import BackendEngine

    if getattr(BackendEngine, "selected_engine", None) is getattr(BackendEngine, "selectedEngine", None) is None:
        BackendEngine.select_engine(engine=getattr(BackendEngine, "TensorFlowNetDict", BackendEngine.TensorFlow))


def vocabulary_module() -> Any:
    try:
        return importlib.import_module("returnn.datasets.util.vocabulary")
    except ImportError:
        return importlib.import_module("returnn.datasets.generating")


def dim_keys(data: Any) -> list[Hashable | None]:
    """Return a key for each axis that is equal for the same dim, or None where the revision cannot tell."""
    if hasattr(data, "dim_tags"):
        return [dim_key(tag) for tag in data.dim_tags]
    # Before 2021-08-25, tags were made anew on each request, and only those with a size tensor kept their identity.
    tags = data.get_batch_shape_dim_tags()
    return [dim_key(tag) if tag.dimension is None and tag.dyn_size is not None else None for tag in tags]


def sparse_dim_key(data: Any) -> Hashable | None:
    tag = getattr(data, "sparse_dim", None)
    return None if tag is None else dim_key(tag)


def dim_key(tag: Any) -> Hashable:
    base = base_dim(tag)
    # Until dims had arithmetic, `==` compared descriptions. Since then it tells that T/2 is T/2.
    if hasattr(base, "derived_from_op") and base.same_as is None and not getattr(base, "generic", False):
        return base  # type: ignore[no-any-return]
    return _Identity(base)


class _Identity:
    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.thing is other.thing


def sizes(data: Any) -> dict[int, tuple[Any, list[int | None]]]:
    """Return the lengths tensor of each dynamic axis that has one, and where that tensor's axes lie in `data`."""
    tags = getattr(data, "dim_tags", ())
    if not tags or not hasattr(tags[0], "dyn_size_ext"):
        known = (data.size_placeholder or {}).items()
        return {data.get_batch_axis(axis): (size, [data.batch_dim_axis]) for axis, size in known if size is not None}
    keys, found = dim_keys(data), {}
    for axis, tag in enumerate(tags):
        if tag.dimension is None and axis != data.batch_dim_axis:
            if tag.dyn_size_ext is None or tag.dyn_size_ext.placeholder is None:
                # Since dims have arithmetic, lengths are computed when they are first asked for.
                with contextlib.suppress(Exception):
                    tag.complete_dyn_size()
            size = tag.dyn_size_ext
            if size is not None and size.placeholder is not None:
                along = [keys.index(key) if key in keys else None for key in dim_keys(size)]
                if size.batch_dim_axis is not None:
                    along[size.batch_dim_axis] = data.batch_dim_axis
                found[axis] = size.placeholder, along
    return found


def behavior_versions() -> tuple[int, int] | None:
    """Return the config's version and the newest, or None before RETURNN had them."""
    from returnn.util import basic

    known = vars(footprint.note_listing(getattr(basic, "BehaviorVersion", object)))
    newest = [value for name, value in known.items() if "latest" in name and isinstance(value, int)]
    return (basic.BehaviorVersion.get(), newest[0]) if newest else None


def batch_parts(data: Any) -> list[str] | None:
    """Return what the batch axis is made of, or None where the revision does not say."""
    batch = getattr(data, "batch", None)
    return None if batch is None or data.batch_dim_axis is None else parts_of_batch(batch)


def reset_sizes(dim: Any) -> None:
    """Make a dynamic dim, and those that are derived from it, forget the last batch."""
    if dim.dimension is None and hasattr(dim, "reset_eager"):
        dim.reset_eager()
    elif dim.dimension is None and dim.dyn_size_ext is not None:
        dim.dyn_size_ext.raw_tensor = None


def parts_of_batch(batch: Any) -> list[str]:
    parts = []
    for dim in batch.virtual_dims:
        if isinstance(dim, batch.GlobalBatchDim):
            parts.append("B")
        elif hasattr(dim, "beam"):
            parts.append(f"beam({dim.beam.beam_size})")
        elif hasattr(dim, "sizes"):
            parts.append("packed")
        else:
            parts.append(str(dim.size) if isinstance(dim.size, int) else "padded")
    return parts


class FurtherDim:
    """A dim that no layer knows of, to add to tensors."""

    def __init__(self, size: int, static: bool) -> None:
        from returnn.tf.util.data import DimensionTag

        self._size, self._static = size, static
        self._tag = DimensionTag(
            kind=DimensionTag.Types.Spatial, description="further", dimension=size if static else None
        )
        self.example: Any = None
        self.axis = 0
        """The last tensor that got it, and where."""

    def added(self, data: Any, axis: int) -> Any:
        import tensorflow as tf

        if not self._static and self.example is None:
            lengths = tf.fill([tf.shape(data.placeholder)[data.batch_dim_axis]], self._size)
            self._tag.set_tag_on_size_tensor(lengths, batch=data.batch)
        tags = [*data.dim_tags[:axis], self._tag, *data.dim_tags[axis:]]
        wider = data.copy_template_new_dim_tags(tags)
        repeats = [self._size if index == axis else 1 for index in range(len(tags))]
        tensor = tf.tile(tf.expand_dims(data.placeholder, axis), repeats)
        wider.placeholder = tf.compat.v1.placeholder_with_default(tensor, wider.batch_shape)
        self.example, self.axis = wider, axis
        return wider


@contextlib.contextmanager
def scope_of(net: Any) -> Iterator[None]:
    """Enter the scopes in which a finished network can build another layer."""
    from returnn.tf.util.basic import reuse_name_scope

    with reuse_name_scope(net.get_absolute_name_scope_prefix()[:-1], absolute=True):
        yield


def subnetworks(net: Any) -> dict[str, Any]:
    """Return the subnetworks that `net` builds layer by layer, some of which have no layer of their own in it."""
    return {name: sub.net for name, sub in getattr(net, "subnets", {}).items() if not getattr(sub, "template", False)}


def layer_under_construction(frame: FrameType) -> str | None:
    """Return the layer's full name, if `frame` is one in which a network builds a layer."""
    if frame.f_code.co_name not in ("construct_layer", "_create_layer"):
        return None
    net, name = frame.f_locals.get("self"), frame.f_locals.get("name")
    if net is None or not hasattr(net, "get_absolute_name_prefix") or not isinstance(name, str):
        return None
    # A layer that does not exist is the fault of the one that names it.
    return str(net.get_absolute_name_prefix() + name) if frame.f_locals.get("layer_desc") else None


def construct_search_net(net: Any, net_dict: dict[str, Any], layers: list[str]) -> None:
    """Build the extra net that searches during training."""
    options = accepted(net.construct_extra_net, dep_layers_in_extra=True)
    net.construct_extra_net(net_dict, layer_list=layers, search_flag=True, **options)


def accepted(function: Any, **options: Any) -> dict[str, Any]:
    """Return those of the keyword arguments that this revision's function has."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in options.items() if name in parameters}
