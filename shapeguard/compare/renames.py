"""Tells renames as renames, and gives the old snapshot the new names, so that all is compared with itself."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from shapeguard.compare.matching import (
    Held,
    matched_calls,
    matched_keys,
    matched_outputs,
    matched_variables,
    shifted_indices,
    with_index,
)
from shapeguard.core.case import Seeds
from shapeguard.core.change import Change, Keys
from shapeguard.probe.protocol.snapshot import Layer, Measurement, Snapshot

T = TypeVar("T")


class Renames:
    """The new name for each old one, of `variables`, of `layers` and of their `tensors`.

    The last two differ for an output that its module returns under another key.
    """

    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        self._before, self._after = before, after
        self._old, self._new = (
            {item.name: Held(layer, item) for layer in side.layers for item in layer.variables}
            for side in (before, after)
        )
        gone = [held for name, held in self._old.items() if name not in self._new]
        come = [held for name, held in self._new.items() if name not in self._old]
        # In format 1, a variable in another layer has other values, and cannot be given the old ones.
        self._pairs = matched_variables(gone, come, across_layers=before.format > 1 or not after.has_values)
        self._indices = shifted_indices(self._pairs, self._old, self._new)
        if self._indices:
            shifted = {name: new for name in self._old if (new := with_index(name, self._indices))}
            kept = [pair for pair in self._pairs if pair[0].variable.name not in shifted]
            self._pairs = [*kept, *((self._old[name], self._new[new]) for name, new in shifted.items() if new != name)]
        self.variables = {one.variable.name: other.variable.name for one, other in self._pairs}
        self._calls = matched_calls(
            before, after, [(one.layer, other.layer) for one, other in self._pairs], self._indices
        )
        self.layers = {
            layer.name: self._calls[call] + layer.name.removeprefix(call)
            for layer in (before.layers if self._calls else ())
            if (call := layer.call) in self._calls
        }
        self._outputs = matched_outputs(before, after, self.layers)
        self.tensors = {**self.layers, **{name: new.name for name, new in self._outputs.items()}}
        keys = matched_keys(before, after, self.tensors)
        for names in (self._calls, self.layers, self.tensors):
            names.update(keys)

    def seeds(self) -> Seeds:
        """Return the seeds that the new side needs in order to run on the old side's weights, by their new keys."""
        if not (self._before.run and self._after.run):
            return ()
        pairs = ((one, self._new.get(self.variables.get(name, name))) for name, (_, one) in self._old.items())
        of_variables = (
            (other.variable.name, one.seed)
            for one, other in pairs
            if other and other.variable.seed != one.seed and one.sizes == other.variable.sizes
        )
        old, new = self._before.run.projection or {}, self._after.run.projection or {}
        # Outputs of one shape get their seeds in the order of their names, which a rename can change.
        exchanged = {_renamed(self.layers, name): seed for name, seed in old.items() if seed in new.values()}
        return (*of_variables, *((name, seed) for name, seed in exchanged.items() if new.get(name, seed) != seed))

    def applied(self) -> Snapshot:
        """Return the old snapshot under the new names."""
        before, subjects = self._before, self._subjects()
        if not (self.tensors or subjects):
            return before

        name, tensor = partial(_renamed, self.layers), partial(_renamed, self.tensors)

        def layer(old: Layer) -> Layer:
            return replace(
                old,
                name=name(old.name),
                sources=tuple(map(tensor, old.sources)),
                part_of=name(old.part_of),
                caller=name(old.caller),
                shares_sources=tensor(old.shares_sources),
                beam=old.beam and old.beam._replace(origin=name(old.beam.origin)),
                variables=tuple(replace(item, name=self.variables.get(item.name, item.name)) for item in old.variables),
            )

        def measurement(old: Measurement) -> Measurement:
            subject = tensor(old.subject) if old.kind == "backward" else subjects.get(old.subject, old.subject)
            return replace(old, layer=(tensor if old.kind == "values" else name)(old.layer), subject=subject)

        run = before.run and replace(
            before.run,
            vacuous=before.run.vacuous and {tensor(key): reason for key, reason in before.run.vacuous.items()},
            measurements=tuple(map(measurement, before.run.measurements)),
        )
        return replace(before, layers=self._with_outputs_moved(map(layer, before.layers)), run=run)

    def _with_outputs_moved(self, layers: Iterable[Layer]) -> tuple[Layer, ...]:
        """Put each output where the new side has it. A call holds its first result, unless that is in a dict."""
        found = {layer.name: layer for layer in layers}
        for name, new in self._outputs.items():
            old = found.pop(self.layers.get(name, name))
            if not old.part_of:
                empty_call = next(layer for layer in self._after.layers if layer.name == old.name)
                found[old.name] = replace(empty_call, variables=old.variables)
            variables = () if new.part_of else found[new.name].variables
            found[new.name] = replace(old, name=new.name, part_of=new.part_of, caller=new.caller, variables=variables)
        return tuple(found.values())

    def changes(self) -> Iterator[Change]:
        """Yield one change for each rename of keys, and a notice for each other module or output with a new name."""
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
        for old, output in self._outputs.items():
            if output.is_output:
                sides = map(Keys, [(old,), (output.name,)])
                yield Change.in_layer(new[output.call], "layer", *sides, level="notice", note="renamed")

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


def _renamed(names: dict[str, str], old: T) -> T:
    return names.get(old, old)  # type: ignore[call-overload, no-any-return]
