"""Tells causes from effects.

A change is an effect if a change in one of the layer's direct sources can explain it, and a cause otherwise. So a
change does not spread through a layer whose output is as before, and a kind explains only the kinds that it can bring
about: a new size upstream never explains a new dtype, a renamed variable, or the new size of a projection.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from shapeguard.compare.alignment import Aligned
from shapeguard.compare.kinds.variables import VariablePair
from shapeguard.core.change import Change
from shapeguard.probe.protocol.snapshot import Layer
from shapeguard.settings.options import Kind

T = TypeVar("T")

_LAYOUT = {"dims", "feature_axis", "time_axis", "order"}
_PROJECTIONS = {"linear", "softmax", "rec", "rnn_cell", "conv", "transposed_conv"}


@dataclass(frozen=True)
class Finding:
    """A change, with the evidence that explaining it needs."""

    change: Change
    layer: Layer
    sources: frozenset[str]
    """The layer's sources on both sides."""
    pair: Aligned | None = None
    """None if the layer is on one side only."""
    variables: VariablePair = (None, None)
    carried: bool = False

    @property
    def is_resize(self) -> bool:
        """Whether only static sizes differ, with every axis in its place."""
        pair = self.pair
        if self.change.kind == "sparse":
            return not _turns_sparse(self)
        if pair is None or self.change.kind != "dims" or len(pair.before.axes) != len(pair.after.axes):
            return False
        sizes = [pair.before.axes[old].size for old in pair.lost] + [pair.after.axes[new].size for new in pair.gained]
        return bool(sizes) and None not in sizes and pair.lost == pair.gained


def attribute(findings: list[Finding]) -> list[Change]:
    """The changes, in the same order, with `caused_by` set on the effects."""
    by_layer: dict[str, list[int]] = defaultdict(list)
    for index, finding in enumerate(findings):
        by_layer[finding.layer.name].append(index)
    followers: dict[int, list[int]] = defaultdict(list)
    explained = set()
    for index, finding in enumerate(findings):
        # A layer that chooses a new size shapes its variables by it, whatever its sources do.
        own = (other for other in by_layer[finding.layer.name] if other < index and other not in explained)
        if finding.change.kind == "params" and any(findings[other].change.kind == "dims" for other in own):
            continue
        for other in _explainers(finding, findings, by_layer):
            if other != index:
                followers[other].append(index)
                explained.add(index)

    # In a loop, changes can explain each other all the way round. The likeliest origin is then taken for the cause.
    def rank(index: int) -> tuple[bool, bool, bool, int]:
        finding = findings[index]
        layer = finding.layer
        makes_it = bool(layer.beam and layer.beam.origin == layer.name)
        if finding.change.kind not in ("beam", "batch"):
            makes_it = bool(layer.variables)
        in_loop = index in explained and _leads_to_itself(index, followers)
        return index in explained and not in_loop, in_loop, in_loop and not makes_it, index

    causes: dict[int, int] = {}
    free = [index for index in range(len(findings)) if index not in explained]
    # An effect is told under a cause that counts, where it has the choice.
    spread(sorted(free, key=lambda index: findings[index].change.level == "notice"), followers, causes)
    spread(sorted(explained - causes.keys(), key=rank), followers, causes)
    changes = []
    for index, finding in enumerate(findings):
        origin = findings[causes[index]].layer.name
        changes.append(
            msgspec.structs.replace(finding.change, caused_by=None if origin == finding.layer.name else origin)
        )
    return changes


def spread(roots: Iterable[T], followers: Mapping[T, list[T]], causes: dict[T, T]) -> None:
    """Put into `causes` all that each root leads to, unless it is there already."""
    for root in roots:
        pending = [root]
        while pending:
            index = pending.pop()
            if index not in causes:
                causes[index] = root
                pending += followers[index]


def _leads_to_itself(start: int, followers: dict[int, list[int]]) -> bool:
    reached: dict[int, int] = {}
    spread(followers[start], followers, reached)
    return start in reached


def _explainers(finding: Finding, findings: list[Finding], by_layer: dict[str, list[int]]) -> list[int]:
    name = finding.layer.name
    found = [
        index
        for source in sorted(finding.sources)
        for index in by_layer.get(source, ())
        if _explains(findings[index], finding)
    ]
    # A layer that comes or goes takes its variables and its inner layers along.
    holders = (
        [name, finding.layer.part_of or name.rpartition("/" if "/" in name else ".")[0]]
        if finding.change.kind in ("layer", "params")
        else []
    )
    found += [i for holder in holders for i in by_layer.get(holder, ()) if findings[i].change.kind == "layer"]
    return found


def _explains(source: Finding, finding: Finding) -> bool:
    upstream, kind = source.change.kind, finding.change.kind
    if upstream == "params" or kind == "layer":
        return False
    if kind == "params":
        return _explains_variable(upstream, finding.variables)
    if upstream == "layer":
        return True
    if upstream == "dim_identity":
        dynamic = source.change.level == "change"
        return (finding.carried or dynamic) if kind == "dim_identity" else (dynamic and kind in _LAYOUT)
    if kind == "dtype":
        return (upstream == "dtype" and _agrees(source, finding)) or _turns_sparse(source)
    if kind == "beam":
        return upstream == "beam"
    if kind == "batch":
        return upstream in ("beam", "batch") or (upstream in _LAYOUT and not source.is_resize)
    if upstream not in _LAYOUT | {"sparse"} or _chooses_size(finding, source):
        return False
    if not source.is_resize:
        return True
    # Layers squeeze and broadcast axes of size 1, so such a size can decide their rank.
    squeezed = (
        kind == "dims" and source.pair is not None and 1 in _sizes(source.pair.before) ^ _sizes(source.pair.after)
    )
    return finding.is_resize or squeezed or (kind == "dim_identity" and finding.change.level == "notice")


def _explains_variable(upstream: Kind, variables: VariablePair) -> bool:
    one, other = variables
    if not one or not other or one.name != other.name or one.trainable != other.trainable:
        return False
    return upstream == "dtype" if one.dtype != other.dtype else upstream in _LAYOUT | {"sparse", "layer"}


def _agrees(source: Finding, finding: Finding) -> bool:
    return source.change.before == finding.change.before or source.change.after == finding.change.after


def _turns_sparse(finding: Finding) -> bool:
    pair = finding.pair
    return finding.change.kind == "sparse" and pair is not None and not (pair.before.sparse and pair.after.sparse)


def _chooses_size(finding: Finding, source: Finding) -> bool:
    """Whether a layer with variables has a new feature size that it cannot have taken from the source."""
    pair = finding.pair
    if not pair or not source.pair or finding.change.kind != "dims" or not finding.layer.variables:
        return False
    if pair.before.feature_axis not in pair.lost or pair.after.feature_axis not in pair.gained:
        return False
    old, new = _sizes(source.pair.before), _sizes(source.pair.after)
    old_size = pair.before.axes[pair.before.feature_axis or 0].size
    new_size = pair.after.axes[pair.after.feature_axis or 0].size
    if not old_size or not new_size:
        return False
    if finding.layer.layer_class in _PROJECTIONS:
        # Only its target or its inner output can set a projection's size, and its first source is neither.
        is_input = source.layer.name in finding.layer.sources[:1] and not source.layer.name.startswith(
            finding.layer.name + "/"
        )
        return is_input or not (old_size in old and new_size in new)
    # Others may concatenate their sources or multiply their channels, and so follow by a difference or a factor.
    return not any(
        old_size * other == new_size * one or new_size - old_size == other - one for one in old for other in new
    )


def _sizes(layer: Layer) -> set[int]:
    return {axis.size for axis in (*layer.axes, layer.sparse) if axis and axis.size}
