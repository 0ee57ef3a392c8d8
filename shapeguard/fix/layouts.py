"""Proposes a layer between two others, which gives the second its input in the old layout."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shapeguard.core.edits import Edit, LayerPath, NewLayer
from shapeguard.fix.evidence import Evidence, set_option, substituted, value_of
from shapeguard.probe.protocol.inventory import NamedAxis, WrittenLayer

Layout = tuple[tuple[int | None, str], ...]

_ROLES = "B", "T", "F"
_READING_OPTIONS = "from", "base", "weights", "position", "mask", "condition", "true_from", "false_from"


def layout_of(axes: Sequence[NamedAxis]) -> Layout:
    """Return the size and the roles of each axis."""
    return tuple((axis.size, "".join(role for role in _ROLES if role in axis.names)) for axis in axes)


def restored(old: WrittenLayer, new: WrittenLayer, evidence: Evidence) -> Iterator[Iterable[Edit]]:
    """Yield the ways to let all readers of a layer read its output as it was."""
    name = new.path[-1]
    adapter = _free_name(f"{name}_as_before", new.path, evidence)
    redirected = [
        edit
        for reader in evidence.written
        for option in _READING_OPTIONS
        for edit in set_option(reader, option, _redirected(reader, option, new.path, adapter))
        if option in reader.options
    ]
    for options in _adapters(layout_of(old.output), new.output) if redirected and new.output else ():
        yield [_new_layer(new, adapter, {**options, "from": [name]}), *redirected]


def without_broadcast_axes(old: WrittenLayer, new: WrittenLayer, evidence: Evidence) -> Iterator[Iterable[Edit]]:
    """Yield the ways to remove an axis of size 1 from all of a layer's sources that have one, or from one of them."""
    sources = value_of(new, "from")
    if not isinstance(sources, list | tuple) or not len(sources) == len(old.inputs) > 1:
        return

    def squeezed(chosen: dict[int, NamedAxis]) -> Iterator[Edit]:
        adapters = {index: _free_name(f"{new.path[-1]}_in{index}", new.path, evidence) for index in chosen}
        for index, axis in chosen.items():
            # In a loop, the roles of a layer's axes depend on whether it is moved out.
            name = "dim:1" if "dim:1" in axis.names else axis.names[0]
            yield _new_layer(new, adapters[index], {"class": "squeeze", "axis": name, "from": [sources[index]]})
        yield from set_option(new, "from", type(sources)(adapters.get(*item) for item in enumerate(sources)))

    found = [(index, axis) for index, axes in enumerate(old.inputs) for axis in axes if axis.size == 1 and axis.names]
    yield squeezed(dict(found))
    yield from (squeezed({index: axis}) for index, axis in reversed(found))


def _adapters(then: Layout, axes: Sequence[NamedAxis]) -> Iterator[dict[str, Any]]:
    now = layout_of(axes)
    if then == now or not all(axis.names for axis in axes):
        return
    old_sizes, sizes = ([size for size, _ in layout] for layout in (then, now))
    if len(set(now)) == len(now) and sorted(then, key=repr) == sorted(now, key=repr):
        moved = {axes[to].names[0]: axes[now.index(axis)].names[0] for to, axis in enumerate(then) if axis != now[to]}
        yield {"class": "transpose", "perm": moved}
    if old_sizes == sizes:
        roles = {role: index for index, (_, own) in enumerate(then) for role in own if role not in now[index][1]}
        # A role cannot name an axis here, as it is being moved.
        plain = {role: [name for name in axes[index].names if name not in _ROLES] for role, index in roles.items()}
        if plain and all(plain.values()):
            yield {"class": "reinterpret_data", "set_axes": {role: names[0] for role, names in plain.items()}}
    for index, size in enumerate(sizes):
        if size == 1 and sizes[:index] + sizes[index + 1 :] == old_sizes:
            yield {"class": "squeeze", "axis": axes[index].names[0]}
    for index, (size, own) in enumerate(then):
        if size == 1 and old_sizes[:index] + old_sizes[index + 1 :] == sizes:
            yield {"class": "expand_dims", "axis": "feature" if "F" in own else "spatial"}


def _redirected(reader: WrittenLayer, option: str, source: LayerPath, adapter: str) -> Any:
    def redirected(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        net, own = reader.path[:-1], name
        while own.startswith("base:"):
            net, own = net[:-2], own.removeprefix("base:")
        return name.removesuffix(own) + adapter if (*net, own) == source else name

    return substituted(value_of(reader, option), redirected)


def _free_name(name: str, beside: LayerPath, evidence: Evidence) -> str:
    return _free_name(name + "_", beside, evidence) if (*beside[:-1], name) in evidence.by_path else name


def _new_layer(beside: WrittenLayer, name: str, options: dict[str, Any]) -> NewLayer:
    prefix = beside.name.removesuffix(beside.path[-1])
    return NewLayer(prefix + name, (*beside.path[:-1], name), beside.path, repr(options))
