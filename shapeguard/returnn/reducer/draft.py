"""A draft: a config as plain values, from which layers and options can be removed."""

import ast
import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from shapeguard.probe.protocol.literals import DIM_IMPORT, OPAQUE
from shapeguard.probe.protocol.messages import Export
from shapeguard.returnn import configtext

Place = tuple[Any, ...]
"""The keys that lead to a value, such as `("network", "dec", "unit", "prob", "loss")`."""
INNER = ("unit", "subnetwork")


@dataclass(frozen=True)
class Draft:
    values: dict[str, Any]
    definitions: tuple[str, ...]
    subject: str | None
    """The layer that must go on showing the change."""

    @classmethod
    def of(cls, export: Export, subject: str | None) -> Self:
        values = {**ast.literal_eval(export.settings), **ast.literal_eval(export.data)}
        return cls({**values, "network": ast.literal_eval(export.network)}, tuple(export.definitions), subject)

    def text(self, comment: str = "") -> str:
        body = configtext.render(self.values)
        used = [line for line in self.definitions if line.partition(" ")[0] in body]
        return configtext.render(self.values, comment=comment, definitions=[DIM_IMPORT, *used] if used else [])

    def opaque(self) -> dict[Place, str]:
        """Return the options and settings that cannot be written as source, each with what it is."""
        return {place: what for place in self.options() if (what := _opaque(self.at(place))) and place[-1] not in INNER}

    def layers(self) -> list[Place]:
        return list(_layers(self.values["network"], ("network",)))

    def options(self) -> list[Place]:
        """Return the places of all that might be removed, other than layers."""
        data = [("extern_data", key) for key in self.values.get("extern_data", ())]
        owners = [*self.layers(), *(place for place in data if isinstance(self.at(place), dict))]
        settings = [(key,) for key in self.values if key not in ("network", "extern_data")]
        return [*settings, *data, *((*owner, key) for owner in owners for key in self.at(owner) if key != "class")]

    def without(self, places: list[Place]) -> "Draft":
        """Return a copy without these places. The readers of a removed layer read its first source instead."""
        layers, smaller = set(self.layers()), copy.deepcopy(self)
        for place in sorted(places, key=len, reverse=True):
            holder = smaller.at(place[:-1])
            gone = holder.pop(place[-1], None)
            if place in layers and isinstance(gone, dict):
                source = gone.get("from", "data")
                source = source[0] if isinstance(source, list | tuple) and source else source
                if isinstance(source, str):
                    holder.update({name: renamed(item, {place[-1]: source}) for name, item in holder.items()})
        return smaller

    def at(self, place: Place) -> Any:
        value = self.values
        for key in place:
            value = value.get(key, {})
        return value


def is_net(value: Any) -> bool:
    return isinstance(value, dict) and "class" not in value and all(isinstance(item, dict) for item in value.values())


def _layers(net: dict[str, Any], place: Place) -> Iterator[Place]:
    for name, options in net.items():
        yield (*place, name)
        for key in INNER:
            if is_net(options.get(key)):
                yield from _layers(options[key], (*place, name, key))


def _opaque(value: Any) -> str | None:
    if isinstance(value, dict):
        return value.get(OPAQUE) or _opaque(list(value.values()))
    return next(filter(None, map(_opaque, value)), None) if isinstance(value, list | tuple) else None


def renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return names.get(value, value)
    if isinstance(value, list | tuple):
        return type(value)(renamed(item, names) for item in value)
    if not isinstance(value, dict):
        return value
    from_inside = {f"base:{old}": f"base:{new}" for old, new in names.items()}
    return {
        key: item if key == "class" else renamed(item, from_inside if key in INNER and is_net(item) else names)
        for key, item in value.items()
    }
