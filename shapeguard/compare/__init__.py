"""Two snapshots in, typed changes out. Pure."""

from shapeguard.compare.change import KINDS, Change, Kind, Selection
from shapeguard.compare.snapshots import compare

__all__ = ["KINDS", "Change", "Kind", "Selection", "compare"]
