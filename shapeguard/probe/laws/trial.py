from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .. import signature


class NotTried(Exception):
    """The law cannot be tried on this layer. The message says why."""


@dataclass
class Trial:
    """As the host's `runner.Trial`."""

    outcome: str
    message: str = ""
    results: list[str] = field(default_factory=list)
    remedy: str | None = None
    handling: dict[str, str] = field(default_factory=dict)
    numbers: list[list[Any]] = field(default_factory=list)
    variants: list[Any] = field(default_factory=list)
    """The layers that were built for it. They stay in the probe."""


def violated(message: str, one: str, other: str, remedy: str | None = None) -> Trial:
    return Trial("violated", message, [one, other], remedy)


def holds_layers(layer: Any) -> bool:
    containers = ("cond", "masked_computation", "subnetwork")
    return layer.layer_class in containers or hasattr(getattr(layer, "cell", None), "layers_in_loop")


def shape(data: Any) -> str:
    return f"[{', '.join(signature.names(data))}]"


def described(data: Any) -> str:
    beam = f", beam {data.beam.beam_size}" if data.beam else ""
    return f"{shape(data)} {data.dtype}" + f" sparse({data.dim})" * bool(data.sparse) + beam
