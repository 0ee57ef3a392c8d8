"""The law `declared_output`: a layer's declared output is what it builds, what its loop expects, and what it gives."""

from __future__ import annotations

from typing import Any

from .... import failure
from ....numerics.batches import SEQUENCES
from ....protocol.messages import Trial
from ....protocol.snapshot import NotRun
from ...returnn import eras
from ...returnn.trials import NotTried, violated
from .. import signature
from .rebuilder import holds_layers, in_context_of
from .tensor_type import TensorType


def output(layer: Any, holder: Any) -> Trial:
    built, cell = TensorType.of(layer.output), getattr(holder, "cell", None)
    inputs = [item.output for item in signature.inputs_of(layer.kwargs)]
    in_loop = layer.name in (getattr(cell, "layers_in_loop", None) or ())
    if in_loop and (template := TensorType.of(holder.cell.layer_data_templates[layer.name].output)) != built:
        return violated("the loop's template of it is not the real layer", f"template: {template}", f"built: {built}")
    if holds_layers(layer):
        raise NotTried("its output comes from inner layers, which are tried separately")
    options = {key: value for key, value in layer.kwargs.items() if key != "output"}
    try:
        with in_context_of(layer), layer.network.register_network_scope():
            data = type(layer).get_out_data_from_opts(**options)
    except Exception as error:
        if type(layer).__name__ == "DataNotAvailableLayer":
            raise NotTried("it is not built in this mode") from None
        message = "get_out_data_from_opts raises, though the layer builds"
        return violated(message, f"declared: {failure.summary(error)}", f"built: {built}")
    declared = TensorType.of(data)
    results = f"declared: {declared}", f"built: {built}"
    # A loop gives its time dim the role afterwards, in the layers that it has moved out and in their inputs.
    moved_out = cell is not None and not in_loop
    if declared.without_layout() != built.without_layout() if moved_out else declared != built:
        return violated("its output differs from the one it declares", *results)
    known = {key for item in inputs for key in eras.dim_keys(item) if not moved_out} - {None}
    for axis, (one, other) in enumerate(zip(eras.dim_keys(data), eras.dim_keys(layer.output))):
        if built.shape.sizes[axis] is None and one in known and one != other:
            return violated(f"axis {axis} is declared as a dim of its input, and built as another dim", *results)
    return Trial("holds")


def at_run_time(data: Any, found: list[tuple[Any, dict[int, Any]]] | NotRun | None) -> Trial:
    """Check each array that the layer gave, and the lengths of its dynamic axes, against the declared output."""
    if not isinstance(found, list):
        return Trial("not_tried", "it holds for the graph, but the layer could not be run")
    parts = eras.batch_parts(data) or []
    beam = data.beam.beam_size if data.beam else 1
    batch = SEQUENCES * beam if parts in (["B"], ["B", f"beam({beam})"]) else None
    sizes = [batch if axis == data.batch_dim_axis else size for axis, size in enumerate(data.batch_shape)]
    for array, lengths in found:
        dtype = "string" if array.dtype.kind in "OS" else array.dtype.name
        fits = array.ndim == len(sizes) and all(size in (None, real) for size, real in zip(sizes, array.shape))
        real = f"run: {list(array.shape)} {dtype}"
        if not fits or dtype != data.dtype:
            message = f"on a batch of {SEQUENCES} its tensor differs from the one it declares"
            return violated(message, f"declared: {TensorType.of(data)}", real)
        for axis, sequence in lengths.items():
            if sequence.size and not 0 <= sequence.min() <= sequence.max() <= array.shape[axis]:
                message = f"the lengths of axis {axis} do not fit the tensor"
                return violated(message, f"lengths: {sequence.ravel().tolist()}", real)
    return Trial("holds")
