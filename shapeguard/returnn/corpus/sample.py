"""A sample is one use of a layer class, with the situations that it is built in."""

from dataclasses import dataclass
from typing import Any

from shapeguard.returnn.corpus.situations import Net

LayerOptions = dict[str, Any]
Source = str | list[Any] | None

_LAYOUTS = "plain versioned time_major feature_major two_dynamic"
FRAMEWISE = f"{_LAYOUTS} loop beam_loop"
"""The situations for a layer that needs no time axis."""
SEQUENCE = f"{_LAYOUTS} attention beam"
"""For a layer that needs a time axis."""
ONE_TIME_AXIS = "plain versioned time_major feature_major beam"
"""For a layer that takes no dynamic axis besides time."""
FEW = "plain feature_major"
"""For further options of a class that another sample already takes through all its situations."""
ALONE = "plain versioned loop"
"""For a layer that has no input."""


@dataclass(frozen=True)
class Sample:
    layer_class: str
    variant: str
    situations: list[str]
    layers: Net
    since_format: int = 1
    """The format of goldens that was current when it was added."""

    def config_name(self, situation: str) -> str:
        return f"layers/{self.layer_class}@" + (f"{self.variant}.{situation}" if self.variant else situation)


def layer(layer_class: str, source: Source = "x", /, **options: Any) -> LayerOptions:
    return {"class": layer_class, **({} if source is None else {"from": source}), **options}


def linear(size: int, source: Source = "x") -> LayerOptions:
    return layer("linear", source, activation=None, n_out=size)


def sample(
    name: str,
    on: str,
    source: Source = "x",
    /,
    *,
    given: Net | None = None,
    but: str = "",
    since_format: int = 1,
    **options: Any,
) -> Sample:
    """Make the sample `CLASS` or `CLASS.VARIANT` for the situations `on`, less `but`. `given` are further layers."""
    layer_class, _, variant = name.partition(".")
    layers = {**(given or {}), "layer": layer(layer_class, source, **options, is_output_layer=True)}
    return Sample(layer_class, variant, [item for item in on.split() if item not in but.split()], layers, since_format)
