"""The laws `beam` and `batch`: a layer has the combined beam and the common batch of its dependencies."""

from __future__ import annotations

from typing import Any

from ....protocol.messages import Trial
from ....protocol.snapshot import NO_BEAM, Beam
from ...returnn import eras
from ...returnn.trials import NotTried, violated
from .. import signature
from .rebuilder import holds_layers

_CHANGE_THE_BEAM = ("choice", "decide", "decide_keep_beam", "split_batch_beam")
_CHANGE_THE_BATCH = ("merge_dims", "split_dims", "flatten_batch", "unflatten_batch", "split_batch_time")


def beam(layer: Any) -> Trial:
    from returnn.tf.util.data import SearchBeam

    beams = [data.beam for data in _dependencies(layer)]
    try:
        expected = SearchBeam.get_combined_beam(*beams) if len(beams) > 1 else beams[0]
    except Exception:
        raise NotTried("RETURNN cannot combine the beams of its dependencies") from None
    if expected == layer.output.beam:
        return Trial("holds")
    if layer.layer_class in _CHANGE_THE_BEAM or layer.search_choices or holds_layers(layer):
        raise NotTried("it is its job to change the beam")
    wanted, found = (Beam(item.beam_size, item.name) if item else NO_BEAM for item in (expected, layer.output.beam))
    return violated("its beam is not that of its dependencies", f"dependencies: {wanted}", f"layer: {found}")


def batch(layer: Any) -> Trial:
    given = [data for data in _dependencies(layer) if getattr(data, "batch", None)]
    if not given:
        raise NotTried("RETURNN holds no batch info for its dependencies")
    try:
        expected = given[0].batch.get_common_batch_info([data.batch for data in given])
    except Exception:
        raise NotTried("RETURNN finds no common batch of its dependencies") from None
    wanted, found = eras.parts_of_batch(expected), eras.batch_parts(layer.output)
    if wanted == found:
        return Trial("holds")
    if layer.layer_class in (*_CHANGE_THE_BATCH, *_CHANGE_THE_BEAM) or layer.search_choices or holds_layers(layer):
        raise NotTried("it is its job to change the batch")
    results = f"dependencies: {'*'.join(wanted)}", f"layer: {'*'.join(found or ['no batch info'])}"
    return violated("its batch is not the common one of its dependencies", *results)


def _dependencies(layer: Any) -> list[Any]:
    found = [item.output for item in signature.inputs_of(layer.kwargs) if item.output.batch_dim_axis is not None]
    if not found or layer.output.batch_dim_axis is None:
        raise NotTried("it has no batch axis, or no dependency with one")
    return found
