"""Finds the variables and layers that have only got other names, so that they are compared with themselves.

Variables are matched by their keys in the checkpoint, and only those that are left over by shape and position. A layer
follows its variables. A module without any is matched by its class and its position among its caller's calls.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from shapeguard.core.change import Change, Keys
from shapeguard.probe.protocol.snapshot import Layer, Measurement, Seed, Snapshot, Variable

T = TypeVar("T")


class _Held(NamedTuple):
    layer: Layer
    variable: Variable


class Renames:
    """The new name for each old one, of `variables` and of `layers`."""

    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        self._before, self._after = before, after
        self._old, self._new = (
            {item.name: _Held(layer, item) for layer in side.layers for item in layer.variables}
            for side in (before, after)
        )
        gone = [held for name, held in self._old.items() if name not in self._new]
        come = [held for name, held in self._new.items() if name not in self._old]
        # In format 1, a variable in another layer has other values, and cannot be given the old ones.
        self._pairs = _matched_variables(gone, come, across_layers=before.format > 1 or not after.has_values)
        self._indices = _shifted_indices(self._pairs, self._old, self._new)
        if self._indices:
            shifted = {name: new for name in self._old if (new := _with_index(name, self._indices))}
            kept = [pair for pair in self._pairs if pair[0].variable.name not in shifted]
            self._pairs = [*kept, *((self._old[name], self._new[new]) for name, new in shifted.items() if new != name)]
        self.variables = {one.variable.name: other.variable.name for one, other in self._pairs}
        self._calls = _matched_calls(
            before, after, [(one.layer, other.layer) for one, other in self._pairs], self._indices
        )
        self.layers = {
            layer.name: self._calls[call] + layer.name.removeprefix(call)
            for layer in (before.layers if self._calls else ())
            if (call := layer.call) in self._calls
        }

    def seeds(self) -> tuple[tuple[str, Seed | None], ...]:
        """Return the seeds that the new side needs in order to run on the old side's weights, by their new keys."""
        if not (self._before.run and self._after.run):
            return ()
        pairs = ((one, self._new.get(self.variables.get(name, name))) for name, (_, one) in self._old.items())
        return tuple(
            (other.variable.name, one.seed)
            for one, other in pairs
            if other and other.variable.seed != one.seed and one.sizes == other.variable.sizes
        )

    def applied(self) -> Snapshot:
        """Return the old snapshot under the new names."""
        before, subjects = self._before, self._subjects()
        if not (self.layers or subjects):
            return before

        def name(old: T) -> T:
            return self.layers.get(old, old)  # type: ignore[call-overload, no-any-return]

        def layer(old: Layer) -> Layer:
            return replace(
                old,
                name=name(old.name),
                sources=tuple(map(name, old.sources)),
                part_of=name(old.part_of),
                caller=name(old.caller),
                shares_sources=name(old.shares_sources),
                beam=old.beam and old.beam._replace(origin=name(old.beam.origin)),
                variables=tuple(replace(item, name=self.variables.get(item.name, item.name)) for item in old.variables),
            )

        def measurement(old: Measurement) -> Measurement:
            subject = name(old.subject) if old.kind == "backward" else subjects.get(old.subject, old.subject)
            return replace(old, layer=name(old.layer), subject=subject)

        run = before.run and replace(
            before.run,
            vacuous=before.run.vacuous and {name(key): reason for key, reason in before.run.vacuous.items()},
            measurements=tuple(map(measurement, before.run.measurements)),
        )
        return replace(before, layers=tuple(map(layer, before.layers)), run=run)

    def changes(self) -> Iterator[Change]:
        """Yield one change for each rename of keys, and a notice for each other module that has a new name."""
        new = {layer.name: layer for layer in self._after.layers}
        by_layer: dict[str, list[tuple[str, str]]] = defaultdict(list)
        first_layers: dict[tuple[str, str], str] = {}
        for one, other in self._pairs:
            keys, layer = (one.variable.name, other.variable.name), other.layer.name
            if one.layer.name in self._calls:
                # All that lies in a renamed module is part of that one rename.
                stems = self._stems(*keys)
                layer = stems[1] if stems[1] in new else first_layers.setdefault(stems, layer)
            by_layer[layer].append(keys)
        for layer, pairs in by_layer.items():
            sides = map(Keys, zip(*pairs, strict=True))
            yield Change.in_layer(new[layer], "params", *sides, breaks_checkpoints=True, note="renamed")
        told = {self._stems(*keys) for keys in self.variables.items()}
        for old, name in reversed(self._calls.items()):
            if name in new and (stems := self._stems(old, name)) not in told:
                told.add(stems)
                yield Change.in_layer(new[name], "layer", Keys((old,)), Keys((name,)), level="notice", note="renamed")

    def _stems(self, old: str, new: str) -> tuple[str, str]:
        """Return two names without the words that they both end with, or the container in which indices shift."""
        one, other = (re.split("(?=[./#])", name) for name in (old, new))
        while min(len(one), len(other)) > 1 and one[-1] == other[-1]:
            del one[-1], other[-1]
        is_shift = one[:-1] == other[:-1] and all(words[-1].lstrip(".").isdigit() for words in (one, other))
        return ("".join(one[:-1]),) * 2 if is_shift else ("".join(one), "".join(other))

    def _subjects(self) -> dict[str, str]:
        """Return the new subjects of measurements. A variable with several keys is measured under one of them."""
        old, new = (
            {item.subject for item in side.run.measurements if item.kind == "init"} if side.run else set()
            for side in (self._before, self._after)
        )
        by_seed = {self._new[name].variable.seed: name for name in new & self._new.keys()}
        subjects = dict(self.variables)
        for name in old - new:
            held = self._new.get(self.variables.get(name, name))
            if held and held.variable.name not in new and held.variable.seed and held.variable.seed in by_seed:
                subjects[name] = by_seed[held.variable.seed]
        return subjects


def _matched_variables(gone: list[_Held], come: list[_Held], across_layers: bool) -> list[tuple[_Held, _Held]]:
    def last_word(held: _Held) -> str:
        return re.split("[./]", held.variable.name)[-1]

    def turn(held: _Held) -> object:
        """Within one layer, the seed tells a variable's position."""
        return held.variable.seed and held.variable.seed.stream

    within: list[Callable[[_Held], Hashable]] = [
        lambda held: (held.layer.name, held.variable.sizes, last_word(held)),
        lambda held: (held.layer.name, held.variable.sizes, turn(held)),
        lambda held: (held.layer.name, held.variable.sizes),
    ]
    across: list[Callable[[_Held], Hashable]] = [
        lambda held: (held.layer.layer_class, held.variable.shape, last_word(held)),
        lambda held: (held.variable.shape, last_word(held)),
        lambda held: (held.variable.shape, held.variable.seed and held.variable.seed.is_scale),
    ]
    return _matched(gone, come, *within, *(across if across_layers else ()))


def _shifted_indices(pairs: list[tuple[_Held, _Held]], old: dict[str, _Held], new: dict[str, _Held]) -> dict[str, str]:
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


def _with_index(name: str, indices: dict[str, str]) -> str | None:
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


def _matched_calls(
    before: Snapshot, after: Snapshot, owners: Iterable[tuple[Layer, Layer]], indices: dict[str, str]
) -> dict[str, str]:
    """Return the new names of layers other than parts. `owners` are those of each renamed variable."""
    old, new = ({layer.name: layer for layer in side.layers if not layer.part_of} for side in (before, after))

    def is_alone(layer: Layer, others: dict[str, Layer]) -> bool:
        # The indices of a `Sequential` shift, so a name can be that of another module now.
        return layer.name not in others or bool(layer.caller and others[layer.name].layer_class != layer.layer_class)

    names = {name: target for name in old if indices and (target := _with_index(name, indices)) and target in new}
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
