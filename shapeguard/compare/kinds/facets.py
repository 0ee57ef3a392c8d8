"""The changes that one layer shows by itself: one small generator a kind."""

from collections.abc import Callable, Iterator

from shapeguard.compare.alignment import Aligned
from shapeguard.core import notation
from shapeguard.core.change import Change, Level
from shapeguard.probe.protocol.snapshot import Layer
from shapeguard.settings.options import Kind


def facet_changes(pair: Aligned) -> Iterator[Change]:
    for find in (_layout, _sparse, _dtype, _beam, _batch):
        yield from find(pair)


def _change(pair: Aligned, kind: Kind, write: Callable[[Layer], str | None]) -> Change:
    before, after = pair.before, pair.after
    level: Level = "notice" if kind == "order" else "change"
    return Change(after.name, kind, write(before), write(after), level, layer_class=after.layer_class)


def _layout(pair: Aligned) -> Iterator[Change]:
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
    return (_change(pair, kind, notation.shape) for kind in kinds)


def _sparse(pair: Aligned) -> Iterator[Change]:
    if notation.sparse(pair.before) != notation.sparse(pair.after):
        yield _change(pair, "sparse", notation.sparse)


def _dtype(pair: Aligned) -> Iterator[Change]:
    if pair.before.dtype != pair.after.dtype:
        yield _change(pair, "dtype", lambda layer: layer.dtype)


def _beam(pair: Aligned) -> Iterator[Change]:
    one, other = pair.before.beam, pair.after.beam
    if one and other and one.size == other.size and not (one.origin and other.origin):
        return
    if one != other:
        yield _change(pair, "beam", notation.beam)


def _batch(pair: Aligned) -> Iterator[Change]:
    if pair.before.batch and pair.after.batch and pair.before.batch != pair.after.batch:
        yield _change(pair, "batch", lambda layer: layer.batch)
