"""Two snapshots in, typed changes out. Pure."""

from shapeguard.compare.change import KINDS, Change, Kind, Selection, Tolerance
from shapeguard.compare.snapshots import compare
from shapeguard.compare.values import Gap, gaps

__all__ = ["KINDS", "Change", "Gap", "Kind", "Selection", "Tolerance", "compare", "gaps"]
