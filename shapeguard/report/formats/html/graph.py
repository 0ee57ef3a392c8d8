"""Draws a network as boxes and arrows, from its inputs at the top to its outputs, with a frame around each loop."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shapeguard.core.change import Change
from shapeguard.probe.protocol.snapshot import Layer
from shapeguard.report.formats.html import rows
from shapeguard.report.formats.html.folds import Graph, Node, fold
from shapeguard.report.formats.html.rows import Place
from shapeguard.report.layer_table import reads_of
from shapeguard.report.plain import counted, listing

_HEIGHT, _ROW, _GAP, _MARGIN, _ABOVE_LOOP = 42, 72, 20, 14, 24
# A box is as wide as the longest name of its drawing needs, up to what fits a phone.
_FEWEST_CHARACTERS, _MOST_CHARACTERS, _CHARACTER_WIDTH = 24, 42, 7.25
_NAMES_IN_TIP = 100


@dataclass(frozen=True)
class Box:
    name: str
    detail: str
    mark: str
    """`cause`, `effect`, `notice`, `previous`, `folded`, or empty."""
    tip: str
    fold: int | None = None
    """The number of the fold that it is, or that holds it in the folded drawing."""
    x: int = 0
    y: int = 0


class Frame(NamedTuple):
    label: str
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    arrows: list[str]
    """SVG paths. Each ends at a box, and starts at a box or branches off another."""
    frames: list[Frame]
    width: int
    height: int
    box_size: tuple[int, int]


class Network:
    """A case's layers, and the changes to mark among them."""

    def __init__(self, layers: Sequence[Layer], changes: Sequence[Change] = ()) -> None:
        self._layers = layers
        self._changes = {change.tensor: change for change in sorted(changes, key=_weight)}
        self._fed_back = {read.source for reads in reads_of(layers).values() for read in reads if read.is_previous}

    def folded(self, most: int) -> Graph:
        """Keep up to `most` layers: the causes, their sources and their nearest effects."""
        changed = [layer for layer in self._layers if layer.name in self._changes]
        changed.sort(key=lambda layer: -_weight(self._changes[layer.name]))
        causes = [layer for layer in changed if not self._changes[layer.name].caused_by]
        wanted = [layer.name for layer in causes] + [source for layer in causes for source in layer.sources[:3]]
        wanted = list(dict.fromkeys([*wanted, *(layer.name for layer in changed)]))
        # Each kept layer can split the folds further.
        while len((graph := fold(self._layers, wanted[:most])).nodes) > 2 * most + 8 and most > 1:
            most //= 2
        return graph

    def whole(self) -> Graph:
        return fold(self._layers, {layer.name for layer in self._layers})

    def draw(self, graph: Graph, folded: Graph | None = None) -> Drawing:
        """Draw one of the two graphs. Its boxes get the numbers of the folds of `folded`."""
        nodes = folded.nodes if folded else ()
        folds = {layer.name: index for index, node in enumerate(nodes) if node.layers[1:] for layer in node.layers}
        return _laid_out(graph, [replace(self._box(node), fold=folds.get(node.layers[0].name)) for node in graph.nodes])

    def _box(self, node: Node) -> Box:
        layer, *others = node.layers
        if others:
            names = [item.name for item in node.layers]
            changed = sum(name in self._changes for name in names)
            label = f"{len(names)} layers, {changed} changed" if changed else counted(len(names), "more layer")
            return Box(label, "select to unfold", "folded", f"{label}: {listing(names, _NAMES_IN_TIP)}")
        tip = ", ".join([f"{layer.name} ({layer.layer_class}) {layer.shape}", *map(str, layer.variables)])
        if node.is_previous:
            return Box(f"prev:{layer.name}", "↻ from the previous step", "previous", f"prev:{tip}")
        change = self._changes.get(layer.name)
        detail = f"{'↻ ' if layer.name in self._fed_back else ''}{layer.shape} {layer.layer_class}"
        if change is None:
            # An effect in a module's input is listed only for its source and for the module.
            is_effect = (
                layer.is_input and layer.call in self._changes and not self._changes.keys().isdisjoint(layer.sources)
            )
            return Box(layer.name, detail, "effect" if is_effect else "", tip)
        # A change in what a layer hands to another goes by that layer's name, as it does in all text.
        if change.part:
            detail = f"{layer.shape} {'to ' if layer.is_input else ''}{change.part.removeprefix(change.layer or '')}"
        mark = mark_of(change)
        return Box(change.layer or layer.name, detail, mark, f"{tip}: {mark}")


def mark_of(change: Change) -> str:
    return "notice" if change.level == "notice" else "effect" if change.caused_by else "cause"


def _weight(change: Change) -> int:
    """Rank a change above a notice, and then a cause above an effect."""
    return 2 * (change.level == "change") + (not change.caused_by)


def _laid_out(graph: Graph, boxes: list[Box]) -> Drawing:
    characters = min(max(_FEWEST_CHARACTERS, *(len(box.name) for box in boxes)), _MOST_CHARACTERS)
    width = round(characters * _CHARACTER_WIDTH) + 16
    by_loop = itertools.groupby(range(len(boxes)), lambda index: graph.nodes[index].loop)
    loops = {loop: list(members) for loop, members in by_loop if loop}
    arranged = rows.arrange(len(boxes), graph.arrows, (end for own in loops.values() for end in (own[0], own[-1] + 1)))
    row = {place.node: place.row for place in arranged.centres if not place.is_point}
    first_rows = [min(row[node] for node in members) for members in loops.values()]
    tops = {
        place: (
            round(_MARGIN + centre * (width + _GAP)),
            _MARGIN + place.row * _ROW + _ABOVE_LOOP * sum(first <= place.row for first in first_rows),
        )
        for place, centre in arranged.centres.items()
    }
    placed = []
    for index, box in enumerate(boxes):
        x, y = tops[Place(index, row[index])]
        name = box.name if len(box.name) <= characters else "…" + box.name[1 - characters :]
        placed.append(replace(box, name=name, detail=_cut(box.detail, characters * 8 // 7), x=x - width // 2, y=y))
    frames = [_frame(loop, [placed[node] for node in members], width) for loop, members in loops.items()]
    right = max(*(x for x, _ in tops.values()), *(box.x + width for box in placed))
    size = right + _MARGIN, max(box.y for box in placed) + _HEIGHT + _MARGIN
    return Drawing(placed, list(_arrows(arranged.links, tops, width)), frames, *size, (width, _HEIGHT))


def _cut(detail: str, characters: int) -> str:
    """Shorten a text by whole words, as a part of a size would read as another size."""
    return detail if len(detail) <= characters else detail[: characters - 1].rpartition(" ")[0] + " …"


def _frame(loop: str, boxes: list[Box], width: int) -> Frame:
    left, top = min(box.x for box in boxes) - 9, min(box.y for box in boxes) - _ABOVE_LOOP
    right, bottom = max(box.x for box in boxes) + width + 9, max(box.y for box in boxes) + _HEIGHT + 9
    return Frame(f"the loop of {loop}", left, top, right - left, bottom - top)


def _arrows(links: list[tuple[Place, Place]], tops: Mapping[Place, tuple[int, int]], width: int) -> Iterator[str]:
    """Join the links into paths. They bend only between the rows, so none passes behind a box."""
    arriving: dict[Place, list[Place]] = defaultdict(list)
    for upper, lower in sorted(links, key=lambda link: tops[link[0]]):
        arriving[lower].append(upper)
    unfinished: dict[Place, str] = {}
    for upper, lower in sorted(links, key=lambda link: (link[0].row, not link[1].is_point)):
        (x0, y0), (x1, y1), beside = tops[upper], tops[lower], arriving[lower]
        # The arrows into one box end side by side.
        x1 += round((beside.index(upper) - (len(beside) - 1) / 2) * min(16, width / len(beside)))
        start, end = y0 + _HEIGHT, y1 - 6
        middle = (start + end) // 2
        path = unfinished.pop(upper, f"M{x0} {start}") + f"C{x0} {middle} {x1} {middle} {x1} {end}"
        if lower.is_point:
            unfinished[lower] = f"{path}V{y1 + _HEIGHT}"
        else:
            yield f"{path}V{y1}"
