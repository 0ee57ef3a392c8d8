"""One law, tried on one layer."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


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

    def record(self, layer: str, layer_class: str, law: str) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "variants"}
        return {"layer": layer, "layer_class": layer_class, "law": law, **own}


def violated(message: str, one: str, other: str, remedy: str | None = None) -> Trial:
    return Trial("violated", message, [one, other], remedy)
