"""Tells causes from effects.

A change is an effect if a change in one of the layer's direct sources can explain it, and a cause otherwise. So a
change does not spread through a layer whose output is as before, and a kind explains only the kinds that it can bring
about: a new size upstream never explains a new dtype, a renamed variable, or the new size of a projection.
"""

from collections import defaultdict
from dataclasses import dataclass

import msgspec

from shapeguard.compare.alignment import Aligned, SnapshotPair
from shapeguard.core.change import Change
from shapeguard.core.graph import reached_from
from shapeguard.core.kinds import Kind
from shapeguard.probe.protocol.snapshot import MASK, Layer, Variable

_LAYOUT = {"dims", "feature_axis", "time_axis", "order"}
_PROJECTIONS = {"linear", "softmax", "rec", "rnn_cell", "conv", "transposed_conv"}


@dataclass(frozen=True)
class LayerChange:
    """A change with its layer."""

    change: Change
    layer: Layer
    sources: list[str]
    """The layer's sources on both sides."""
    pair: Aligned | None = None
    """None if the layer is on one side only."""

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


def mark_effects(changes: list[Change], pair: SnapshotPair) -> list[Change]:
    """Return the changes in the same order, with `caused_by` set on the effects."""
    findings, changed = [], defaultdict[str, set[str | None]](set)
    for change in changes:
        changed[change.kind].add(change.layer)
    for change in changes:
        name = change.layer or ""
        sources = sorted(pair.sources_up_to(name, changed[change.kind].__contains__))
        findings.append(LayerChange(change, pair.layer(name), sources, pair.aligned.get(name)))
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
        masks = _masks_of_caller(finding, pair, changed["layer"])
        for other in (*_explainers(finding, findings, by_layer), *(i for mask in masks for i in by_layer[mask])):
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
        in_loop = index in explained and index in reached_from(followers[index], followers)
        return index in explained and not in_loop, in_loop, in_loop and not makes_it, index

    # An effect goes under a cause that counts, and not under a notice, if it has the choice.
    roots = sorted(set(range(len(changes))) - explained, key=lambda index: (changes[index].level == "notice", index))
    roots += sorted(explained - reached_from(roots, followers).keys(), key=rank)
    causes = reached_from(roots, followers)
    origins = (changes[causes[index]].layer for index in range(len(changes)))
    return [
        change if origin == change.layer else msgspec.structs.replace(change, caused_by=origin)
        for change, origin in zip(changes, origins, strict=True)
    ]


def _explainers(finding: LayerChange, findings: list[LayerChange], by_layer: dict[str, list[int]]) -> list[int]:
    name = finding.layer.name
    found = [
        index for source in finding.sources for index in by_layer.get(source, ()) if _explains(findings[index], finding)
    ]
    # A layer that comes or goes takes its variables and its inner layers along.
    if finding.change.kind in ("layer", "params"):
        holders = name, finding.layer.part_of or name.rpartition("/" if "/" in name else ".")[0]
        found += [i for holder in holders for i in by_layer.get(holder, ()) if findings[i].change.kind == "layer"]
    return found


def _masks_of_caller(finding: LayerChange, pair: SnapshotPair, one_sided: set[str | None]) -> list[str]:
    """For a layer that is new or gone, return the new or gone masks that its caller reads.

    They explain it: a Keras RNN may call its cell only if it gets a mask, and else run as one fused operation.
    """
    if finding.change.kind != "layer" or finding.layer.call not in pair.position:
        return []
    caller = pair.layer(finding.layer.call).caller
    if caller not in pair.aligned:
        return []
    sources = pair.sources_up_to(caller, one_sided.__contains__)
    masks = (name for name in sources if name.endswith(MASK) and name in one_sided)
    return sorted(name for name in masks if pair.position[name] < pair.position[finding.layer.name])


def _explains(source: LayerChange, finding: LayerChange) -> bool:
    upstream, kind = source.change.kind, finding.change.kind
    if upstream == kind == "layer":
        # Keras hands a mask on from layer to layer.
        return all(item.layer.name.endswith(MASK) for item in (source, finding))
    if upstream == "params" or kind == "layer":
        return False
    if kind == "params":
        return _explains_variable(upstream, finding.change.old, finding.change.new)
    if upstream == "layer":
        return True
    if upstream == "dim_identity":
        dynamic = source.change.level == "change"
        if kind == "dim_identity":
            return dynamic or finding.change.new.meet_in != finding.layer.name
        return dynamic and kind in _LAYOUT
    if kind == "dtype":
        shares_dtype = source.change.old == finding.change.old or source.change.new == finding.change.new
        return (upstream == "dtype" and shares_dtype) or _turns_sparse(source)
    if kind == "batch":
        return upstream in ("beam", "batch") or (upstream in _LAYOUT and not source.is_resize)
    if kind not in _LAYOUT | {"sparse", "dim_identity"}:
        return upstream == kind
    if upstream not in _LAYOUT | {"sparse"} or _chooses_size(finding, source):
        return False
    if not source.is_resize:
        return True
    # Layers squeeze and broadcast axes of size 1, so such a size can decide their rank.
    resized = _sizes(source.pair.before) ^ _sizes(source.pair.after) if source.pair else set()
    squeezed = kind == "dims" and 1 in resized
    return finding.is_resize or squeezed or (kind == "dim_identity" and finding.change.level == "notice")


def _explains_variable(upstream: Kind, one: Variable | None, other: Variable | None) -> bool:
    if not one or not other or one.trainable != other.trainable:
        return False
    return upstream == "dtype" if one.dtype != other.dtype else upstream in _LAYOUT | {"sparse", "layer"}


def _turns_sparse(finding: LayerChange) -> bool:
    change = finding.change
    return change.kind == "sparse" and change.old.is_sparse != change.new.is_sparse


def _chooses_size(finding: LayerChange, source: LayerChange) -> bool:
    """Return whether a layer with variables has a new feature size that it cannot have taken from the source."""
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
        name = source.layer.name
        is_input = name in finding.layer.sources[:1] and not name.startswith(finding.layer.name + "/")
        return is_input or not (old_size in old and new_size in new)
    # Others may concatenate their sources or multiply their channels, and so follow by a difference or a factor.
    return not any(
        old_size * other == new_size * one or new_size - old_size == other - one for one in old for other in new
    )


def _sizes(layer: Layer) -> set[int]:
    return {axis.size for axis in (*layer.axes, layer.sparse) if axis and axis.size}
