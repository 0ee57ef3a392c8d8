"""Two snapshots in, typed changes out. Pure."""

from shapeguard.compare.change import Change, Selection, Tolerance
from shapeguard.compare.snapshots import compare
from shapeguard.compare.values import Gap, gaps

__all__ = ["Change", "Gap", "Selection", "Tolerance", "compare", "gaps"]
