"""Reads the inventories of one text of a config, in all its modes and stages, as one."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from shapeguard.core.edits import LayerPath, OptionEdit
from shapeguard.probe.protocol.inventory import AxisUse, Inventory, NamedAxis, WrittenLayer


class Evidence:
    def __init__(self, inventories: Iterable[Inventory]) -> None:
        self.inventories = list(inventories)
        self.by_path: dict[LayerPath, list[WrittenLayer]] = defaultdict(list)
        for layer in (layer for item in self.inventories for layer in item.layers):
            self.by_path[layer.path].append(layer)
        self.written = [layer for same in self.by_path.values() for layer in same]
        self.layers = [layer for layer in self.written if layer.is_constructed or layer.rejected_from]
        """Each layer once for every build that has it, and once for every build that has needed it."""
        self.settings = self.inventories[0].settings if self.inventories else {}
        self.newest_version = max((item.newest_version or 0 for item in self.inventories), default=0)
        self.version_settings = {name for item in self.inventories for name in item.version_settings}
        self.settings_read = {name: text for item in self.inventories for name, text in item.settings_read.items()}
        self.calls = [call for item in self.inventories for call in item.calls]

    def names(self, layer: WrittenLayer, pick: Callable[[WrittenLayer], Sequence[NamedAxis]]) -> list[str] | None:
        """Return a description for each of the axes that `pick` chooses, which holds in all builds of the layer."""
        return _common_names([pick(other) for other in self._builds_of(layer)])

    def names_in_use(
        self, layer: WrittenLayer, option: str, pick: Callable[[list[AxisUse]], Sequence[NamedAxis]]
    ) -> list[str] | None:
        """Return such descriptions for axes that an option has selected."""

        def picked(is_template: bool) -> list[Sequence[NamedAxis]]:
            alike = (other for other in self._builds_of(layer) if other.options.get(option) == layer.options[option])
            uses = ([use for use in uses_of(other, option) if use.is_template == is_template] for other in alike)
            return [pick(each) for each in uses if each]

        # RETURNN starts a loop's templates from tensors without axes, in which only these descriptions do not fail.
        names = _common_names(picked(False) + picked(True), ("F", "spatial") if picked(True) else ())
        return _common_names(picked(False)) if names is None else names

    def _builds_of(self, layer: WrittenLayer) -> list[WrittenLayer]:
        return [item for item in self.by_path[layer.path] if item.is_constructed and class_of(item) == class_of(layer)]


def _common_names(builds: Sequence[Sequence[NamedAxis]], preferred: Sequence[str] = ()) -> list[str] | None:
    if len({len(axes) for axes in builds}) != 1:
        return None
    shared = (
        [name for name in same[0].names if all(name in axis.names for axis in same)]
        for same in zip(*builds, strict=True)
    )
    names = [min(each, key=lambda name: name not in ("B", "T", *preferred)) for each in shared if each]
    return names if len(names) == len(builds[0]) else None


def class_of(layer: WrittenLayer) -> str:
    return str(value_of(layer, "class"))


def value_of(layer: WrittenLayer, option: str) -> Any:
    """Return an option's value, with `...` for each part that is no literal, or None if the layer lacks it."""
    return ast.literal_eval(layer.options.get(option, "None"))


def source_of(layer: WrittenLayer, keys: Sequence[str]) -> str | None:
    """Return an option, or an item of one, as an edit holds it."""
    option, *inner = keys
    value = value_of(layer, option)
    if inner:
        return repr(value[inner[0]]) if isinstance(value, dict) and inner[0] in value else None
    return repr(value) if option in layer.options else None


def uses_of(layer: WrittenLayer, option: str) -> list[AxisUse]:
    return [use for use in layer.axis_uses if use.option == option]


def set_option(layer: WrittenLayer, option: str, value: Any) -> Iterator[OptionEdit]:
    """Yield the edit that gives an option a value, unless it has that, or either value cannot be written."""
    old = source_of(layer, [option])
    if old != repr(value) and "Ellipsis" not in f"{old} {value!r}":
        yield OptionEdit(layer.name, layer.path, class_of(layer), (option,), old, repr(value))


def pin_options(layer: WrittenLayer, values: dict[str, Any], within: str = "") -> Iterator[OptionEdit]:
    """Yield the edits that add those of the values that the layer, or its option `within`, lacks."""
    if within and not isinstance(value_of(layer, within), dict):
        yield from set_option(layer, within, values)
        return
    for name, value in values.items():
        if source_of(layer, keys := (within, name) if within else (name,)) is None:
            yield OptionEdit(layer.name, layer.path, class_of(layer), keys, None, repr(value))


def substituted(value: Any, replacement: Callable[[Any], Any]) -> Any:
    """Return a value with a function applied to each key and item in it that is no container."""
    if isinstance(value, dict):
        return {replacement(key): substituted(item, replacement) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(substituted(item, replacement) for item in value)
    return replacement(value)
