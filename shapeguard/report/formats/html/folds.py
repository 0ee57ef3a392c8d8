"""Turns a network into the nodes and arrows of a drawing, in which the layers that are not kept are folded together.

Two layers share a fold only if the same kept layers reach them, and they reach the same kept layers. So arrows lead
from one node to another exactly if they do in the network, as long as one of the two is a kept layer.
"""

import graphlib
import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from shapeguard.probe.protocol.snapshot import Layer, Read
from shapeguard.report.layer_table import reads_of


class Node(NamedTuple):
    layers: tuple[Layer, ...]
    """One, or those of a fold."""
    loop: str | None = None
    """The rec layer that it lies in."""
    is_previous: bool = False
    """Whether it stands for its layer's output in the loop's previous step, as `prev:` does in a config."""


class Graph(NamedTuple):
    nodes: list[Node]
    """Each comes after its sources, and those of a loop stand together."""
    arrows: set[tuple[int, int]]


def fold(layers: Sequence[Layer], kept: Collection[str]) -> Graph:
    try:
        return _fold(layers, kept, _loops(layers, kept))
    except graphlib.CycleError:
        # A layer outside a loop reads from it and feeds it, so that no frame can hold the loop alone.
        return _fold(layers, kept, {})


def _fold(layers: Sequence[Layer], kept: Collection[str], loops: Mapping[str, str]) -> Graph:
    by_name = {layer.name: layer for layer in layers}
    reads = {name: [read for read in own if read.source in by_name] for name, own in reads_of(layers).items()}
    reach = _Reach(reads, kept, loops)
    folds: dict[Hashable, list[Layer]] = defaultdict(list)
    for layer in layers:
        folds[layer.name if layer.name in kept else (reach.of(layer.name), loops.get(layer.name))].append(layer)
    nodes = [Node(tuple(members), loops.get(members[0].name)) for members in folds.values()]
    place = {layer.name: index for index, node in enumerate(nodes) for layer in node.layers}
    previous: dict[tuple[str, str | None], int] = {}
    arrows = set()
    for source, reader, is_previous in reach.edges:
        start, end = place[source], place[reader]
        if is_previous and (start != end or len(nodes[end].layers) == 1):
            start = previous.setdefault((source, nodes[end].loop), len(nodes) + len(previous))
        if start != end:
            arrows.add((start, end))
    nodes += (Node((by_name[source],), loop, is_previous=True) for source, loop in previous)
    return _in_order(nodes, arrows)


def _loops(layers: Sequence[Layer], kept: Collection[str]) -> dict[str, str]:
    """Return the outermost rec layer around each layer, for those that hold a kept layer."""
    recs = {layer.name for layer in layers if layer.layer_class == "rec"}
    loops = {}
    for layer in layers:
        parents = itertools.accumulate(layer.name.split("/")[:-1], "{}/{}".format)
        if outermost := next((parent for parent in parents if parent in recs), None):
            loops[layer.name] = outermost
    shown = {loops[name] for name in kept if name in loops}
    return {name: rec for name, rec in loops.items() if rec in shown}


class _Reach:
    """Finds the kept layers and the loops that lie before and after each layer: in one step, and in any."""

    def __init__(self, reads: Mapping[str, list[Read]], kept: Collection[str], loops: Mapping[str, str]) -> None:
        bits = {name: 1 << index for index, name in enumerate([*kept, *(f"{rec}/" for rec in set(loops.values()))])}
        self._own = {name: bits.get(name, 0) | (bits[f"{loops[name]}/"] if name in loops else 0) for name in reads}
        before, after = self._both_ways([(read.source, name) for name in reads for read in reads[name]])
        # A loop without a kept layer is folded away, and its steps are not told apart.
        self.edges = [
            (source, name, is_previous and bool(before[name] & after[name] or self._own[source]))
            for name in reads
            for source, is_previous in reads[name]
        ]
        """Each source with its reader, and whether the drawing shows that it is from the previous step."""
        in_step = [(source, name) for source, name, is_previous in self.edges if not is_previous]
        self._spreads = before, after, *self._both_ways(in_step)

    def of(self, name: str) -> Hashable:
        return tuple(spread[name] for spread in self._spreads)

    def _both_ways(self, edges: list[tuple[str, str]]) -> tuple[dict[str, int], dict[str, int]]:
        return _spread(self._own, edges), _spread(self._own, [(end, start) for start, end in reversed(edges)])


def _spread(own: dict[str, int], edges: list[tuple[str, str]]) -> dict[str, int]:
    """Hand each layer's bits on along the edges, as far as they lead."""
    found, before = dict(own), None
    while found != before:
        before = dict(found)
        for start, end in edges:
            found[end] |= found[start]
    return found


def _in_order(nodes: list[Node], arrows: set[tuple[int, int]]) -> Graph:
    def ranks(keys: Sequence[Hashable]) -> list[int]:
        """Number the nodes so that no arrow leads to a lower number. Those with equal keys get equal numbers."""
        sorter: graphlib.TopologicalSorter[Hashable] = graphlib.TopologicalSorter(dict.fromkeys(keys, ()))
        for start, end in sorted(arrows):
            sorter.add(keys[end], *{keys[start]} - {keys[end]})
        rank = {key: index for index, key in enumerate(sorter.static_order())}
        return [rank[key] for key in keys]

    outer, inner = ranks([node.loop or index for index, node in enumerate(nodes)]), ranks(range(len(nodes)))
    order = sorted(range(len(nodes)), key=lambda index: (outer[index], inner[index]))
    place = {index: position for position, index in enumerate(order)}
    return Graph([nodes[index] for index in order], {(place[start], place[end]) for start, end in arrows})
