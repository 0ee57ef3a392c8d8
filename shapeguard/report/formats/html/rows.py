"""Places the nodes of an acyclic graph in rows, with each node near its neighbours, in Sugiyama's manner.

An edge that spans several rows passes through a narrow point in each. The edges from one node share these points, so
a mask that every layer reads costs one line down the side.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from statistics import fmean
from typing import NamedTuple

_POINT_WIDTH = 0.15
_SWEEPS = 4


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


def arrange(count: int, edges: Collection[tuple[int, int]]) -> Rows:
    """Arrange the nodes 0 to `count` - 1. Each edge leads to a later node."""
    row = _row_numbers(count, edges)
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
    for sweep in range(2 * _SWEEPS + 1):
        for line in reversed(rows) if sweep % 2 else rows:
            centres |= _packed({place: _pull(place, below if sweep % 2 else above, centres) for place in line})
    left = min((centre - _width(place) / 2 for place, centre in centres.items()), default=0)
    return Rows({place: centre - left for place, centre in centres.items()}, links)


def _row_numbers(count: int, edges: Collection[tuple[int, int]]) -> list[int]:
    """Put each node below all its sources. One without sources goes just above its first reader."""
    row, readers = [0] * count, defaultdict[int, list[int]](list)
    for one, other in sorted(edges):
        row[other] = max(row[other], row[one] + 1)
        readers[one].append(other)
    for node in [node for node in readers if not row[node]]:
        row[node] = min(row[reader] for reader in readers[node]) - 1
    # Nodes without any edge go one below the other, and not all into the first row.
    for index, node in enumerate([node for node in range(count) if not row[node] and node not in readers]):
        row[node] = index
    return row


def _pull(place: Place, neighbours: Mapping[Place, list[Place]], centres: Mapping[Place, float]) -> float:
    """Return where a place would best be. Boxes follow boxes and points follow points, which keeps both straight."""
    near = neighbours.get(place) or [place]
    return fmean(centres[other] for other in [other for other in near if other.is_point == place.is_point] or near)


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
