"""Places the nodes of an acyclic graph in rows, with each node near its neighbours, in Sugiyama's manner.

An edge that spans several rows passes through a narrow point in each. The edges from one node share these points, so
a mask that every layer reads costs one line down the side.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

_POINT_WIDTH = 0.15
_PULL_ACROSS = 0.4
_SWEEPS = 6
# A drawing with more gets one sweep, as each takes seconds.
_MANY_LINKS = 20_000


class Place(NamedTuple):
    node: int
    row: int
    is_point: bool = False
    """Whether the node's edges only pass through this row."""


class Rows(NamedTuple):
    centres: dict[Place, float]
    """In widths of a column, from the left edge."""
    links: list[tuple[Place, Place]]
    """Each from one row to the next."""


def arrange(count: int, edges: Collection[tuple[int, int]], breaks: Iterable[int] = ()) -> Rows:
    """Arrange the nodes 0 to `count` - 1. Each edge leads to a later node.

    The nodes from each of the `breaks` on lie below all earlier ones.
    """
    row: list[int] = []
    for start, end in itertools.pairwise(sorted({0, *breaks, count})):
        top = max(row, default=-1) + 1
        row += (top + number for number in _row_numbers(range(start, end), edges))
    places = [Place(node, row[node]) for node in range(count)]
    links: list[tuple[Place, Place]] = []
    trunks = {place.node: [place] for place in places}
    for one, other in sorted(edges):
        trunk = trunks[one]
        while trunk[-1].row < row[other] - 1:
            trunk.append(Place(one, trunk[-1].row + 1, is_point=True))
            links.append((trunk[-2], trunk[-1]))
        links.append((trunk[row[other] - 1 - row[one]], places[other]))
    rows: list[list[Place]] = [[] for _ in range(max(row, default=0) + 1)]
    for place in (place for trunk in trunks.values() for place in trunk):
        rows[place.row].append(place)
    above, below = defaultdict[Place, list[Place]](list), defaultdict[Place, list[Place]](list)
    for upper, lower in links:
        above[lower].append(upper)
        below[upper].append(lower)
    centres = {place: 0.0 for line in rows for place in line}
    for sweep in range(2 * (_SWEEPS if len(links) < _MANY_LINKS else 1) + 1):
        for line in reversed(rows) if sweep % 2 else rows:
            centres |= _packed({place: _pull(place, below if sweep % 2 else above, centres) for place in line})
    left = min((centre - _width(place) / 2 for place, centre in centres.items()), default=0)
    return Rows({place: centre - left for place, centre in centres.items()}, links)


def _row_numbers(nodes: range, edges: Collection[tuple[int, int]]) -> list[int]:
    """Put each of the nodes below those that are its sources. One without any goes just above its first reader."""
    row, readers = dict.fromkeys(nodes, 0), defaultdict[int, list[int]](list)
    for one, other in sorted(edge for edge in edges if edge[0] in nodes):
        readers[one].append(other)
        if other in nodes:
            row[other] = max(row[other], row[one] + 1)
    below_all, fed = max(row.values()) + 1, {other for _, other in edges}
    for node in readers.keys() - fed:
        row[node] = min(row.get(reader, below_all) for reader in readers[node]) - 1
    # Nodes without any edge go one below the other, and not all into the first row.
    for index, node in enumerate(node for node in nodes if node not in fed and node not in readers):
        row[node] = index
    return list(row.values())


def _pull(place: Place, neighbours: Mapping[Place, list[Place]], centres: Mapping[Place, float]) -> float:
    """Return where a place would best be. Boxes mainly follow boxes, and points points, to keep both straight."""
    near = neighbours.get(place) or [place]
    weights = [1 if other.is_point == place.is_point else _PULL_ACROSS for other in near]
    return fmean([centres[other] for other in near], weights)


def _packed(wanted: Mapping[Place, float]) -> dict[Place, float]:
    """Move the places of one row as little as possible so that none overlaps, by pooling those that would."""
    order, offsets, edge = sorted(wanted, key=wanted.__getitem__), [], 0.0
    pools: list[tuple[float, float, int]] = []
    for place in order:
        offsets.append(edge + _width(place) / 2)
        edge += _width(place)
        shift, weight, size = wanted[place] - offsets[-1], _width(place) ** 3, 1
        while pools and pools[-1][0] >= shift:
            other_shift, other_weight, other_size = pools.pop()
            shift = (shift * weight + other_shift * other_weight) / (weight + other_weight)
            weight, size = weight + other_weight, size + other_size
        pools.append((shift, weight, size))
    shifts = (shift for shift, _, size in pools for _ in range(size))
    return {place: offset + shift for place, offset, shift in zip(order, offsets, shifts, strict=True)}


def _width(place: Place) -> float:
    return _POINT_WIDTH if place.is_point else 1
