"""What a layer declares is what it builds, what its loop expects of it, and what comes out when it runs."""

from __future__ import annotations

from typing import Any

from .... import failure
from ....frameworks.tensorflow.run import NotRun
from ....numerics import seeded
from ...returnn import eras
from ...returnn.trials import NotTried, Trial, violated
from .. import signature
from .looks import described, holds_layers
from .rebuilder import attempting


def output(layer: Any, holder: Any) -> Trial:
    built = layer.output
    inputs = [item.output for item in signature.inputs_of(layer.kwargs)]
    cell = getattr(holder, "cell", None)
    if layer.name in (getattr(cell, "layers_in_loop", None) or ()):
        template = cell.layer_data_templates[layer.name].output  # type: ignore[union-attr]
        if described(template) != described(built):
            message = "the loop's template of it is not the real layer"
            return violated(message, f"template: {described(template)}", f"built: {described(built)}")
    if holds_layers(layer):
        raise NotTried("it declares what its inner layers do, which are tried themselves")
    options = {key: value for key, value in layer.kwargs.items() if key != "output"}
    try:
        with attempting(layer), layer.network.register_network_scope():
            declared = type(layer).get_out_data_from_opts(**options)
    except Exception as error:
        if type(layer).__name__ == "DataNotAvailableLayer":
            raise NotTried("it is not built in this mode") from None
        message = "get_out_data_from_opts raises, though the layer builds"
        return violated(message, f"declared: {failure.summary(error, [])}", f"built: {described(built)}")
    # A loop gives its time dim the role afterwards, in the layers that it has moved out and in their inputs.
    moved = cell is not None and layer.name not in (getattr(cell, "layers_in_loop", None) or ())
    facets = _without_layout if moved else described
    if facets(declared) != facets(built):
        return violated(
            "it builds another output than it declares",
            f"declared: {described(declared)}",
            f"built: {described(built)}",
        )
    known = {key for data in inputs for key in eras.dim_keys(data) if not moved} - {None}
    for axis, (one, other) in enumerate(zip(eras.dim_keys(declared), eras.dim_keys(built))):
        if built.batch_shape[axis] is None and axis != built.batch_dim_axis and one in known and one != other:
            message = f"axis {axis} is declared as a dim of its input, and built as another dim"
            return violated(message, f"declared: {described(declared)}", f"built: {described(built)}")
    return Trial("holds")


def _without_layout(data: Any) -> str:
    return str(sorted(map(str, data.batch_shape))) + described(data).partition("]")[2]


def at_run_time(data: Any, found: list[tuple[Any, dict[int, Any]]] | NotRun | None) -> Trial:
    """`found` has each array that the layer gave, with the lengths of its dynamic axes."""
    if not isinstance(found, list):
        return Trial("not_tried", "it holds for the graph, but the layer could not be run")
    parts = eras.batch_parts(data) or []
    beam = data.beam.beam_size if data.beam else 1
    batch = seeded.BATCH * beam if parts in (["B"], ["B", f"beam({beam})"]) else None
    sizes = [batch if axis == data.batch_dim_axis else size for axis, size in enumerate(data.batch_shape)]
    for array, lengths in found:
        dtype = "string" if array.dtype.kind in "OS" else array.dtype.name
        fits = array.ndim == len(sizes) and all(size in (None, real) for size, real in zip(sizes, array.shape))
        real = f"run: {list(array.shape)} {dtype}"
        if not fits or dtype != data.dtype:
            message = f"on a batch of {seeded.BATCH} it gives another tensor than it declares"
            return violated(message, f"declared: {described(data)}", real)
        for axis, sequence in lengths.items():
            if sequence.size and not 0 <= sequence.min() <= sequence.max() <= array.shape[axis]:
                message = f"the lengths of axis {axis} do not fit the tensor"
                return violated(message, f"lengths: {sequence.ravel().tolist()}", real)
    return Trial("holds")
