"""Two snapshots in, typed changes out. Pure."""

from shapeguard.compare.snapshots import compare
from shapeguard.compare.values import Gap, gaps
from shapeguard.core.change import Change, Selection, Tolerance

__all__ = ["Change", "Gap", "Selection", "Tolerance", "compare", "gaps"]
