"""What a config has written and how RETURNN has read it. `fix` makes its edits from this.

A value is held as Python source that `ast.literal_eval` reads, with `...` for each part that is no literal.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SITE_MARKER = "_shapeguard_site"
"""The host wraps the class of each layer that a config writes in a call of this, with a number for that place."""


def as_source(value: Any) -> str:
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or isinstance(value, (bool, int, str)) or (isinstance(value, float) and math.isfinite(value)):
        return repr(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_source(key)}: {as_source(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        items = "".join(as_source(item) + ", " for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    return "..."


class NamedAxis(NamedTuple):
    index_in_tensor: int
    size: int | None
    names: tuple[str, ...]
    """The descriptions that select this axis alone, whatever the order of the axes. The plainest is first."""


class AxisUse(NamedTuple):
    """One description of axes in a layer's options, and what it has selected."""

    option: str
    written: str
    axes: tuple[NamedAxis, ...]
    is_template: bool
    """Whether it was resolved only to learn the shape of a loop's layer."""
    rejected_from: int | None
    """The first behaviour version that forbids it."""


@dataclass
class WrittenLayer:
    """A layer of the net dict. The fields after `switches` stay empty if it is never constructed."""

    name: str
    path: tuple[str, ...]
    """The keys that lead to it."""
    site: int | None
    options: dict[str, str]
    """The layers inside it are left out."""
    defaults: dict[str, str] = field(default_factory=dict)
    """The options that its class takes, and as `unit_opts.NAME` and the like those of its parts."""
    switches: tuple[str, ...] = ()
    """Those of its class's options that are declared or documented as bool."""
    is_constructed: bool = False
    variables: tuple[str, ...] = ()
    inputs: tuple[tuple[NamedAxis, ...], ...] = ()
    output: tuple[NamedAxis, ...] = ()
    axis_uses: list[AxisUse] = field(default_factory=list)
    rejected_from: list[int] = field(default_factory=list)
    """The behaviour versions that forbid something in it."""


class Call(NamedTuple):
    """The first call of a package's function or class from one place."""

    name: str
    file: str
    line: int
    is_from_config: bool
    is_internal: bool
    """Whether the caller is in the same package."""
    defaults: dict[str, str]
    """The parameters that have their default, as far as that is a literal."""
    resolved: dict[str, str]
    """The literals that the function has put in the place of a default, such as of None."""


@dataclass
class Inventory:
    """One build's findings, as far as the build got."""

    newest_version: int | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """The config's own."""
    settings_read: dict[str, str] = field(default_factory=dict)
    """Each with its default."""
    version_settings: list[str] = field(default_factory=list)
    """Those that the code may have looked for before it went by the behaviour version."""
    layers: list[WrittenLayer] = field(default_factory=list)
    stages: list[int] = field(default_factory=list)
    """The first epoch of each network that differs from the one that was built."""
    graph: str | None = None
    """A digest of a net dict's graph, with its losses."""
    has_pretrain_callback: bool = False
    calls: list[Call] = field(default_factory=list)
