"""Finds the changes that a layer shows by itself: whether it exists, its shape, sparse dim, dtype, beam and batch."""

from collections.abc import Iterator

from shapeguard.compare.alignment import Aligned, SnapshotPair
from shapeguard.core.change import Change
from shapeguard.core.kinds import Kind
from shapeguard.probe.protocol.snapshot import NO_BEAM


def find(snapshots: SnapshotPair) -> Iterator[Change]:
    for name in snapshots.old.keys() ^ snapshots.new.keys():
        shapes = (side[name].shape if name in side else None for side in (snapshots.old, snapshots.new))
        yield Change.in_layer(snapshots.layer(name), "layer", *shapes)
    for pair in snapshots.aligned.values():
        old, new = pair.before, pair.after
        for kind in _shape_kinds(pair):
            yield Change.in_layer(new, kind, old.shape, new.shape, level="notice" if kind == "order" else "change")
        if old.sparseness != new.sparseness:
            yield Change.in_layer(new, "sparse", old.sparseness, new.sparseness)
        if old.dtype != new.dtype:
            yield Change.in_layer(new, "dtype", old.dtype, new.dtype)
        one, other = old.beam or NO_BEAM, new.beam or NO_BEAM
        if one.size != other.size or (one.origin and other.origin and one.origin != other.origin):
            yield Change.in_layer(new, "beam", one, other)
        if old.batch and new.batch and old.batch != new.batch:
            yield Change.in_layer(new, "batch", old.batch, new.batch)


def _shape_kinds(pair: Aligned) -> list[Kind]:
    before, after = pair.before, pair.after
    kinds: list[Kind] = []
    if pair.role_moved(before.feature_axis, after.feature_axis):
        kinds.append("feature_axis")
    if pair.role_moved(before.time_axis, after.time_axis):
        kinds.append("time_axis")
    if pair.lost or pair.gained:
        kinds.append("dims")
    if not kinds and any(old != new for old, new in pair.kept.items()):
        kinds.append("dims" if after.positional else "order")
    return kinds
