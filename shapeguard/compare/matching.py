"""Matches the variables and layers that two snapshots have under different names.

Variables are matched by their keys in the checkpoint, and only those that are left over by shape and position. A layer
follows its variables. A module without any is matched by its class and its position among its caller's calls.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from shapeguard.probe.protocol.snapshot import Layer, Snapshot, Variable

T = TypeVar("T")


class Held(NamedTuple):
    layer: Layer
    variable: Variable


def matched_variables(gone: list[Held], come: list[Held], across_layers: bool) -> list[tuple[Held, Held]]:
    def last_word(held: Held) -> str:
        return re.split("[./]", held.variable.name)[-1]

    def turn(held: Held) -> object:
        """Within one layer, the seed tells a variable's position."""
        return held.variable.seed and held.variable.seed.stream

    within: list[Callable[[Held], Hashable]] = [
        lambda held: (held.layer.name, held.variable.sizes, last_word(held)),
        lambda held: (held.layer.name, held.variable.sizes, turn(held)),
        lambda held: (held.layer.name, held.variable.sizes),
    ]
    across: list[Callable[[Held], Hashable]] = [
        # Variables of two layers have one seed only if the new one was given the old one's.
        lambda held: (held.variable.sizes, held.variable.seed or held.variable.name),
        lambda held: (held.layer.layer_class, held.variable.shape, last_word(held)),
        lambda held: (held.variable.shape, last_word(held)),
        lambda held: (held.variable.shape, held.variable.seed and held.variable.seed.is_scale),
    ]
    return _matched(gone, come, *within, *(across if across_layers else ()))


def shifted_indices(pairs: list[tuple[Held, Held]], old: dict[str, Held], new: dict[str, Held]) -> dict[str, str]:
    """Return the new paths of the numbered modules in each container, such as a `Sequential`, whose indices shift.

    A key that both sides have may then be another module's, so all of the container is matched by position.
    """
    containers = set()
    for one, other in pairs:
        words = [held.variable.name.split(".") for held in (one, other)]
        shared = [word for word, _ in itertools.takewhile(lambda both: both[0] == both[1], zip(*words, strict=False))]
        if all(side[len(shared) :][:1] and side[len(shared)].isdigit() for side in words):
            containers.add("".join(word + "." for word in shared))
    indices = {}
    for container in sorted(containers):
        modules: list[dict[int, object]] = []
        for side in (old, new):
            contents = defaultdict(set)
            for name, (_, variable) in side.items():
                if match := re.fullmatch(re.escape(container) + r"(\d+)(\..*)", name):
                    contents[int(match[1])].add((match[2], variable.shape))
            modules.append(dict(sorted(contents.items())))
        if list(modules[0].values()) == list(modules[1].values()):
            indices.update({f"{container}{a}": f"{container}{b}" for a, b in zip(*modules, strict=True)})
    return indices


def with_index(name: str, indices: dict[str, str]) -> str | None:
    """Return the new name of a key or a layer in a numbered module."""
    paths = (name[: match.start()] for match in re.finditer(r"[.#]|$", name))
    return next((indices[path] + name.removeprefix(path) for path in paths if path in indices), None)


def _matched(gone: Sequence[T], come: Sequence[T], *keys: Callable[[T], Hashable]) -> list[tuple[T, T]]:
    """Pair in their order the items that have the same key, if both sides have equally many. Try each key in turn."""
    partners: dict[int, int] = {}
    for key in keys if gone and come else ():
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, (items, taken) in enumerate(((gone, set(partners)), (come, set(partners.values())))):
            for index in (index for index in range(len(items)) if index not in taken):
                groups[key(items[index])][side].append(index)
        partners.update(
            pair for old, new in groups.values() if len(old) == len(new) for pair in zip(old, new, strict=True)
        )
    return [(gone[old], come[new]) for old, new in sorted(partners.items())]


def matched_calls(
    before: Snapshot, after: Snapshot, owners: Iterable[tuple[Layer, Layer]], indices: dict[str, str]
) -> dict[str, str]:
    """Return the new names of layers other than parts. `owners` are those of each renamed variable."""
    old, new = ({layer.name: layer for layer in side.layers if not layer.part_of} for side in (before, after))

    def is_alone(layer: Layer, others: dict[str, Layer]) -> bool:
        # The indices of a `Sequential` shift, so a name can be that of another module now.
        return layer.name not in others or bool(layer.caller and others[layer.name].layer_class != layer.layer_class)

    names = {name: target for name in old if indices and (target := with_index(name, indices)) and target in new}
    for one, other in owners:
        is_free = one.name not in names and other.name not in names.values()
        if is_free and one.layer_class == other.layer_class and is_alone(one, new) and is_alone(other, old):
            names[one.name] = other.name
    calls: list[dict[str, list[Layer]]] = [defaultdict(list), defaultdict(list)]
    for found, side, others in zip(calls, (old, new), (new, old), strict=True):
        for layer in side.values():
            if layer.caller and is_alone(layer, others):
                found[layer.caller].append(layer)
    # A caller comes after its calls, and has to be matched before them.
    for caller in [
        *(name for name in calls[0] if name not in old),
        *(name for name in reversed(old) if name in calls[0]),
    ]:
        taken = set(names.values())
        gone = [layer for layer in calls[0][caller] if layer.name not in names]
        come = [layer for layer in calls[1][names.get(caller, caller)] if layer.name not in taken]
        keys = (lambda layer: (layer.layer_class, layer.name.rpartition(".")[2])), (lambda layer: layer.layer_class)
        names.update((one.name, other.name) for one, other in _matched(gone, come, *keys))
    # A layer that is gone makes room for the one that has its name now.
    names.update({name: f"{name} (old)" for name in set(names.values()) & old.keys() - names.keys()})
    return {name: names[name] for name in old if names.get(name, name) != name}


def matched_outputs(before: Snapshot, after: Snapshot, names: dict[str, str]) -> dict[str, Layer]:
    """Return the new layer for each output that its module returns under another key, as in a dict for a tuple.

    `names` are the new names of layers. It takes values to show that the outputs are still the same.
    """
    if not (before.has_values and after.has_values):
        return {}
    old = {names.get(layer.name, layer.name): layer for layer in before.layers if layer.dtype != "none"}
    new = {layer.name: layer for layer in after.layers if layer.dtype != "none"}
    # In a model file the results of every call are matched, as a library renames them in inner modules too.
    in_all_calls = bool(after.run and after.run.outputs_by_key)

    def is_result(layer: Layer) -> bool:
        return bool(layer.caller or layer.part_of) and not layer.is_input if in_all_calls else layer.is_output

    gone = [layer for name, layer in old.items() if is_result(layer) and name not in new]
    come = [layer for name, layer in new.items() if is_result(layer) and name not in old]
    found: dict[str, Layer] = {}
    for call in dict.fromkeys(layer.call for layer in come):
        found |= _matched_results(
            [layer for layer in gone if names.get(layer.call, layer.call) == call],
            [layer for layer in come if layer.call == call],
            names | {name: layer.name for name, layer in found.items()},
        )
    return found


def matched_keys(before: Snapshot, after: Snapshot, names: dict[str, str]) -> dict[str, str]:
    """Return the new name of each output of a model file that has another key. `names` are those of tensors."""
    if not (after.run and after.run.outputs_by_key):
        return {}
    old, new = (
        {layer.name: layer for layer in side.layers if layer.is_output and not layer.is_field}
        for side in (before, after)
    )
    gone, come = ([side[name] for name in side if name not in others] for side, others in ((old, new), (new, old)))
    return {name: layer.name for name, layer in _matched_results(gone, come, names).items()}


def _matched_results(gone: list[Layer], come: list[Layer], names: dict[str, str]) -> dict[str, Layer]:
    """Pair results of one shape by their numbers, or else by their sources, or else by their order."""
    pairs = _matched(
        [replace(layer, sources=tuple(names.get(name, name) for name in layer.sources)) for layer in gone],
        come,
        lambda layer: (layer.shape, layer.dtype, layer.values and layer.values.summary),
        lambda layer: (layer.shape, layer.dtype, frozenset(layer.sources)),
        lambda layer: (layer.shape, layer.dtype),
    )
    return {one.name: other for one, other in pairs}
