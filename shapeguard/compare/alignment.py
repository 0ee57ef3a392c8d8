"""Which axis of a layer before is which axis of it after."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from shapeguard.probe.protocol.snapshot import Layer

DimPair = tuple[str, str]
"""A dim's label before, and the label of the dim that has its place after."""


@dataclass(frozen=True)
class Aligned:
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

    @property
    def dim_pairs(self) -> dict[DimPair, tuple[int | None, int | None]]:
        """Each pair of known dims, with its two axes. The sparse dim has none."""
        places: list[tuple[int | None, int | None]] = [*sorted(self.kept.items()), (None, None)]
        pairs = {}
        for old, new in places:
            one = self.before.sparse if old is None else self.before.axes[old]
            other = self.after.sparse if new is None else self.after.axes[new]
            if one and other and one.dim and other.dim and one.size == other.size and not one.is_batch:
                pairs[one.dim, other.dim] = old, new
        return pairs

    def role_moved(self, old: int | None, new: int | None) -> bool:
        """Whether a role went to another dim, as against staying with a dim that changed its size."""
        if old is None or new is None:
            return old != new
        return self.kept[old] != new if old in self.kept else new in self.kept.values()


def align(before: Layer, after: Layer, known: Container[DimPair]) -> Aligned:
    """`known` are the pairs that the layer's sources show, which tell axes of equal size apart."""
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
