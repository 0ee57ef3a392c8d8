"""What the laws need to know of a layer or say of a tensor."""

from __future__ import annotations

from typing import Any

from .. import signature


def holds_layers(layer: Any) -> bool:
    containers = ("cond", "masked_computation", "subnetwork")
    return layer.layer_class in containers or hasattr(getattr(layer, "cell", None), "layers_in_loop")


def shape(data: Any) -> str:
    return f"[{', '.join(signature.names(data))}]"


def described(data: Any) -> str:
    beam = f", beam {data.beam.beam_size}" if data.beam else ""
    return f"{shape(data)} {data.dtype}" + f" sparse({data.dim})" * bool(data.sparse) + beam
