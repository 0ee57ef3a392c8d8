"""Proposes the options with which layers have the variables that they had, under the old names."""

import posixpath
from collections.abc import Iterable, Iterator

from shapeguard.core.edits import Edit, OptionEdit
from shapeguard.fix.evidence import Evidence, class_of, set_option
from shapeguard.probe.protocol.inventory import WrittenLayer

_GETTER = (
    "{{'custom': lambda getter, full_name, name, base_layer, reuse_layer, **options: "
    "getter(name={old_names!r}.get(full_name, full_name), **options)}}"
)


def restored(before: Evidence, after: Evidence) -> Iterator[Iterable[Edit]]:
    """Yield the ways to mend all layers whose variables are renamed, the plainest first."""
    old = {layer.path: layer.variables for layer in before.layers}
    alike = (layer for layer in after.layers if len(layer.variables) == len(old.get(layer.path, ())))
    renamed = [layer for layer in alike if layer.variables != old.get(layer.path, ())]
    # A loop also lists the variables of the layers in it.
    holders = {layer.path[:depth] for layer in renamed for depth in range(len(layer.path))}
    pairs = [(layer, old[layer.path]) for layer in renamed if layer.path not in holders]
    yield from _scopes(pairs)
    yield [edit for layer, names in pairs for edit in _getter(layer, names)]


def owned_again(before: Evidence, after: Evidence) -> Iterator[Iterable[Edit]]:
    """Yield the edits with which the `L2` of each layer covers the variables that it reuses.

    From RETURNN 2a1b84031 on, a layer owns only the variables in its scope.
    """
    old = {layer.path: layer.variables for layer in before.layers}
    reusing = (
        layer for layer in after.layers if {"reuse_params", "L2"} <= layer.options.keys() and not layer.variables
    )
    yield from _scopes([(layer, names) for layer in reusing if (names := old.get(layer.path))])


def _scopes(pairs: list[tuple[WrittenLayer, tuple[str, ...]]]) -> Iterator[Iterable[Edit]]:
    """Yield the ways to give each layer the scope of its old variables, the longest scope first."""
    for levels in range(3):
        yield [edit for layer, names in pairs for edit in _scope(layer, names, levels)]


def _scope(layer: WrittenLayer, old_names: tuple[str, ...], levels: int) -> Iterable[Edit]:
    """Give a layer the scope that its variables were in, less the levels that its class may add."""
    parts = posixpath.commonpath(map(posixpath.dirname, old_names)).split("/")[: -levels or None]
    scope = "/" * (len(layer.path) > 1) + "/".join(parts)
    return set_option(layer, "name_scope", scope) if parts and "name_scope" in layer.defaults else ()


def _getter(layer: WrittenLayer, old_names: tuple[str, ...]) -> Iterator[Edit]:
    """Give each variable the old name that ends as its new one does. A scope cannot move only some of them."""
    gone = {posixpath.basename(name): name for name in old_names if name not in layer.variables}
    pairs = {name: gone.get(posixpath.basename(name)) for name in layer.variables if name not in old_names}
    if "reuse_params" not in layer.options and set(pairs.values()) == set(old_names).difference(layer.variables):
        source = _GETTER.format(old_names=pairs)
        yield OptionEdit(layer.name, layer.path, class_of(layer), ("reuse_params",), None, source)
