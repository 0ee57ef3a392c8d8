"""Builds a layer again, with its real options, on its real inputs or on altered ones."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import re
from dataclasses import dataclass
from typing import Any, Callable, Hashable, Iterator

import tensorflow as tf

from .... import failure
from ....frameworks.tensorflow import graph
from ...returnn import eras
from ...returnn.trials import NotTried
from .. import signature
from .tensor_type import TensorType

# These tie a layer to the network around it, or repeat all its dims, and play no part in what it computes.
_LEFT_OUT = {
    *("output", "name", "network", "out_shape", "loss", "register_as_extern_data", "reuse_params", "name_scope"),
    *("custom_param_importer", "rec_previous_layer", "_src_common_search_choices"),
}
_serial = itertools.count()


def holds_layers(layer: Any) -> bool:
    containers = ("cond", "masked_computation", "subnetwork")
    return layer.layer_class in containers or hasattr(getattr(layer, "cell", None), "layers_in_loop")


@contextlib.contextmanager
def in_context_of(layer: Any) -> Iterator[None]:
    """Enter the loop or the branch in which the layer's inputs exist."""
    outputs = [item.output for item in (*signature.inputs_of(layer.kwargs), layer)]
    contexts = [graph.context_of(data.placeholder) for data in outputs if data.placeholder is not None]
    with graph.inside(max(contexts, key=_depth, default=None)):
        yield


def _depth(context: Any) -> int:
    return 0 if context is None else 1 + _depth(context.outer_context)


class Rejected(Exception):
    """The layer raised an error when it was rebuilt."""


@dataclass
class Variant:
    """A layer that has been built again."""

    layer: Any
    inputs: list[Any]
    given: str
    """The shapes of its inputs."""
    dims: list[str]
    """For each axis of the output, a key that is the same for the same dim in another variant."""

    @property
    def type(self) -> TensorType:
        return TensorType.of(self.layer.output)

    @property
    def roles(self) -> list[str | None]:
        data = self.layer.output
        return [None if axis is None else self.dims[axis] for axis in (data.time_dim_axis, data.feature_dim_axis)]

    @property
    def variables(self) -> list[list[int]]:
        """The variables' shapes, without the axes of size 1 that only serve broadcasting."""
        shapes = (variable.shape.as_list() for variable in self.layer.params.values())
        return sorted([size for size in sizes if size != 1] for sizes in shapes)

    @property
    def axis_keys(self) -> list[str]:
        data = self.layer.output
        roles = {data.time_dim_axis: "T", data.feature_dim_axis: "F"}
        return [dim + roles.get(axis, "") if self.dims.count(dim) > 1 else dim for axis, dim in enumerate(self.dims)]

    @property
    def result(self) -> str:
        variables = "".join(f", variable {variable.shape.as_list()}" for variable in self.layer.params.values())
        return f"{self.given} gives {self.type}{variables}"


class LayerRebuilder:
    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.options = {key: value for key, value in layer.kwargs.items() if key not in _LEFT_OUT}
        self.inputs = signature.inputs_of(self.options)
        self.permutations: list[Variant] = []
        """The variants with permuted inputs, after the control, if `axis_order` holds for their shapes."""
        self._dims: dict[Hashable, str] = {}

    @functools.cached_property
    def _control(self) -> Variant | str:
        layer = self.layer
        if holds_layers(layer):
            return "it holds layers, which are tried separately"
        if layer.rec_vars_outputs or layer.search_choices:
            return "it keeps a state from step to step, or makes a search's choices"
        if any(item.output.placeholder is None for item in (layer, *self.inputs)):
            return "it is not built in this mode"
        try:
            control = self.build()
        except Rejected as error:
            return f"it cannot be built a second time: {error}"
        return control if control.type == TensorType.of(layer.output) else "rebuilding it gives a different output"

    def control(self) -> Variant:
        """Return the layer rebuilt without any alteration, which the other variants are compared with."""
        if isinstance(self._control, str):
            raise NotTried(self._control)
        return self._control

    def build(self, alter: Callable[[int, Any], Any] | None = None, options: dict[str, Any] | None = None) -> Variant:
        """Build a variant. `alter` gets each input's index and tensor, and returns the tensor to use."""
        known = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)
        count, network = len(known), self.layer.network
        with in_context_of(self.layer):
            inputs = {id(item): _altered(item, index, alter) for index, item in enumerate(self.inputs)}
            for data in (item.output for item in inputs.values()):
                for key in eras.dim_keys(data):
                    self._dims.setdefault(key, f"dim {len(self._dims)}")
            given = " and ".join(str(signature.shape_of(item.output)) for item in inputs.values())
            options = self.options if options is None else options
            filled = {
                key: _swapped(item, inputs) if signature.is_option(key) else item for key, item in options.items()
            }
            try:
                with eras.scope_of(network):
                    layer = network._create_layer(f"variant{next(_serial)}", type(self.layer), **filled)
            except Exception as error:
                if failure.is_environmental(error):
                    raise
                said = re.sub(r"variant\d+", self.layer.name.replace("\\", ""), failure.summary(error))
                raise Rejected(f"{given} fails: {said}") from None
            finally:
                # The variables of a variant get values only if it is run.
                del known[count:]
        if layer.output.placeholder is None:
            raise NotTried("on other inputs it gives no tensor")
        return Variant(layer, [item.output for item in inputs.values()], given, self.dims_of(layer.output))

    def dims_of(self, data: Any) -> list[str]:
        """Return a key for each axis: its size, or for a dynamic dim its index among those of the inputs."""
        return [
            "B" if axis == data.batch_dim_axis else str(size) if size is not None else self._dims.get(key, "new")
            for axis, (size, key) in enumerate(zip(data.batch_shape, eras.dim_keys(data)))
        ]


def _altered(layer: Any, index: int, alter: Callable[[int, Any], Any] | None) -> Any:
    """Return a copy of the layer with another output. It keeps all else, such as its search choices."""
    try:
        data = alter(index, layer.output) if alter else layer.output
    except Exception:
        raise NotTried("RETURNN cannot lay its inputs out in another way") from None
    stand_in = copy.copy(layer)
    stand_in.output, stand_in.output_before_activation = data, None
    return stand_in


def _swapped(value: Any, layers: dict[int, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _swapped(item, layers) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_swapped(item, layers) for item in value)
    return layers.get(id(value), value)
