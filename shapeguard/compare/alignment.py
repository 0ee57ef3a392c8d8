"""Pairs the layers of two snapshots by name, and works out which axis before is which axis after."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from shapeguard.compare.measurements import MeasurementPairs, Sides
from shapeguard.compare.tolerance import PRECISION
from shapeguard.core.change import Change, Measured
from shapeguard.core.graph import reached_from
from shapeguard.probe.protocol.snapshot import MAIN_BATCH, Layer, Snapshot, Values

DimPair = tuple[str, str]
"""A dim's label before, and the label of the dim that has its place after."""


@dataclass(frozen=True)
class Aligned:
    """One layer on both sides."""

    before: Layer
    after: Layer
    kept: dict[int, int]
    """From an axis before to the axis after that has its size."""

    @property
    def lost(self) -> list[int]:
        return [index for index in range(len(self.before.axes)) if index not in self.kept]

    @property
    def gained(self) -> list[int]:
        return [index for index in range(len(self.after.axes)) if index not in self.kept.values()]

    @cached_property
    def dim_pairs(self) -> dict[DimPair, int | None]:
        """Each pair of known dims, with its axis after, which is None for the sparse dim."""
        places: list[tuple[int | None, int | None]] = [*sorted(self.kept.items()), (None, None)]
        pairs = {}
        for old, new in places:
            one = self.before.sparse if old is None else self.before.axes[old]
            other = self.after.sparse if new is None else self.after.axes[new]
            if one and other and one.dim and other.dim and one.size == other.size and not one.is_batch:
                pairs[one.dim, other.dim] = new
        return pairs

    def role_moved(self, old: int | None, new: int | None) -> bool:
        """Return whether a role went to another dim. It has not if its dim only changed in size."""
        if old is None or new is None:
            return old != new
        return self.kept[old] != new if old in self.kept else new in self.kept.values()


class SnapshotPair:
    """The layers before and after by name, and `aligned` for those that are on both sides."""

    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        self.old, self.new = ({layer.name: layer for layer in side.layers} for side in (before, after))
        self.position = {name: index for index, name in enumerate({**self.new, **self.old})}
        self.measured = MeasurementPairs(before.run, after.run)

    @cached_property
    def aligned(self) -> dict[str, Aligned]:
        aligned: dict[str, Aligned] = {}
        known: set[DimPair] = set()
        for name, layer in self.new.items():
            if name in self.old:
                aligned[name] = _align(self.old[name], layer, known)
                known.update(aligned[name].dim_pairs)
        return aligned

    @cached_property
    def fingerprints(self) -> dict[str, dict[str, tuple[Values, Values]]]:
        """For each layer that has values on both sides, those of each pass with the usual draws."""
        found: dict[str, dict[str, tuple[Values, Values]]] = {}
        for name, layer in self.new.items() if self.measured.shares_main_batch else ():
            if name in self.old and (values := self.old[name].values) and layer.values:
                found[name] = {MAIN_BATCH: (values, layer.values)}
        for old, new in self.measured.of("values"):
            if old and new and old.values and new.values and new.layer in self.old and new.layer in self.new:
                found.setdefault(new.layer, {})[new.batch] = old.values, new.values
        return found

    def layer(self, name: str) -> Layer:
        return self.new.get(name) or self.old[name]

    def sides(self, name: str) -> list[Layer]:
        return [side[name] for side in (self.old, self.new) if name in side]

    def sources(self, name: str) -> list[str]:
        return [source for layer in self.sides(name) for source in layer.sources]

    def upstream_of(self, names: Iterable[str]) -> set[str]:
        """Return these layers, and all that they are computed from."""
        return set(reached_from(names, self._sources))

    @cached_property
    def _sources(self) -> dict[str, list[str]]:
        return {name: self.sources(name) for name in self.position}

    def sources_up_to(self, name: str, has_changed: Callable[[str], bool]) -> list[str]:
        """Return a layer's sources with those that it shares. A layer that has changed itself stands for its own."""
        chain = [name]
        seen = set(chain)
        for link in chain:
            shared = {layer.shares_sources for layer in self.sides(link) if layer.shares_sources} - seen
            seen |= shared
            chain += sorted(other for other in shared if not has_changed(other))
        return list(dict.fromkeys(source for link in chain for source in self.sources(link)))

    def rank(self, name: str | None) -> int:
        """Return a layer's position. The step itself comes after all."""
        return self.position.get(name or "", len(self.position))

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        readers = defaultdict(list)
        for name in self.position:
            for source in dict.fromkeys(self.sources(name)):
                readers[source].append(name)
        return dict(readers)

    @cached_property
    def call_inputs(self) -> dict[str, list[str]]:
        """The inputs of each call of a module, on the new side."""
        inputs = defaultdict(list)
        for layer in self.new.values():
            if layer.is_input:
                inputs[layer.call].append(layer.name)
        return dict(inputs)

    @cached_property
    def projected_outputs(self) -> set[str]:
        """The outputs that the backward pass starts from, in a model without a loss."""
        is_projected = any(run.projection is not None for run in self.measured.runs)
        return {name for name in self.position if is_projected and self.layer(name).is_output}

    def has_half_precision(self, batch: str) -> bool:
        """Return whether the layers had their dtypes on this batch. Further batches run without autocast."""
        return batch.startswith(MAIN_BATCH) or not self.measured.autocast

    def precision(self, batch: str) -> float:
        """Return the least relative tolerance for what depends on all layers."""
        return self._coarsest if self.has_half_precision(batch) else 0

    @cached_property
    def _coarsest(self) -> float:
        return max((PRECISION.get(layer.dtype, 0) for layer in self.new.values()), default=0)

    def rounds_differently(self) -> bool:
        """Return whether a layer's values differ at all on the main batch, if only in their last digits."""
        return any(item.before.values != item.after.values for item in self.aligned.values())

    def measured_change(self, sides: Sides, origin: str | None, numbers: Sequence[str] = (), layer: str = "") -> Change:
        """Return the change of a measurement, in its own layer unless another is given."""
        item = sides.either
        old, new = (Measured(item.subject, side, tuple(numbers)) for side in sides)
        name, kind = layer or item.layer, "gradient" if item.kind == "backward" else item.kind
        details = {
            "caused_by": None if origin == name else origin,
            "note": self.measured.note(item.batch),
            "batch": item.batch,
        }
        if name in self.position:
            return Change.in_layer(self.layer(name), kind, old, new, **details)
        return Change(name, kind, old, new, **details)  # type: ignore[arg-type]


def _align(before: Layer, after: Layer, known: Container[DimPair]) -> Aligned:
    """Match the axes. `known` are the pairs of dims in earlier layers, which tell axes of equal size apart."""
    kept: dict[int, int] = {}

    def match(rule: Callable[[int, int], bool]) -> None:
        for old, one in enumerate(before.axes):
            for new, other in enumerate(after.axes):
                free = old not in kept and new not in kept.values()
                if free and (one.size, one.is_batch) == (other.size, other.is_batch) and rule(old, new):
                    kept[old] = new

    def is_known(old: int, new: int) -> bool:
        return (before.axes[old].dim, after.axes[new].dim) in known

    def same_role(old: int, new: int) -> bool:
        return (old, new) in ((before.feature_axis, after.feature_axis), (before.time_axis, after.time_axis))

    match(lambda old, new: old == new and is_known(old, new))
    match(is_known)
    old_sizes, new_sizes = ([(axis.size, axis.is_batch) for axis in layer.axes] for layer in (before, after))
    if old_sizes == new_sizes or (len(old_sizes) == len(new_sizes) and set(old_sizes) != set(new_sizes)):
        # Nothing shows a permutation, so a role that sits elsewhere has moved.
        match(lambda old, new: old == new)
    match(same_role)
    match(lambda old, new: True)
    return Aligned(before, after, kept)
