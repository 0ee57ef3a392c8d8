"""Lays a network out as boxes and lines, from its inputs at the top to its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shapeguard.core.change import Change
from shapeguard.core.graph import reached_from
from shapeguard.probe.protocol.snapshot import Layer
from shapeguard.report.formats.html import rows
from shapeguard.report.plain import counted, listing

WIDTH, HEIGHT = 168, 42
_COLUMN, _ROW, _MARGIN = WIDTH + 20, HEIGHT + 24, 24
_CHARACTERS = 21


@dataclass(frozen=True)
class Box:
    name: str
    detail: str
    mark: str
    """`cause`, `effect`, `folded`, or empty."""
    tip: str
    x: float = 0
    y: float = 0


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    lines: list[tuple[str, bool]]
    """Each as an SVG path, with whether it leads back to a loop's next step."""
    width: int
    height: int
    box_size: tuple[int, int] = WIDTH, HEIGHT


def whole(layers: Sequence[Layer]) -> Drawing:
    place = {layer.name: index for index, layer in enumerate(layers)}
    edges = {(place[source], place[layer.name]) for layer in layers for source in layer.sources if source in place}
    return _laid_out([_box(layer, "") for layer in layers], edges)


def folded(layers: Sequence[Layer], changes: Sequence[Change], most: int) -> Drawing:
    """Draw the causes, their sources and their nearest effects, and fold the other layers into up to three boxes."""
    marks = {change.part or change.layer: "effect" for change in changes}
    marks |= {change.part or change.layer: "cause" for change in changes if not change.caused_by}
    causes = [layer for layer in layers if marks.get(layer.name) == "cause"]
    wanted = [layer.name for layer in causes] + [source for layer in causes for source in layer.sources[:3]]
    wanted += [layer.name for layer in layers if layer.name in marks]
    kept = set(list(dict.fromkeys(wanted))[:most])
    upstream = reached_from(kept, {layer.name: layer.sources for layer in layers})
    groups: list[list[Layer]] = [[], [], [], []]
    before, shown, more, rest = groups
    for layer in layers:
        name = layer.name
        (shown if name in kept else more if name in marks else before if name in upstream else rest).append(layer)
    boxes: list[Box] = []
    place: dict[str, int] = {}
    for group, what in zip(groups, ("unchanged layer", "", "more changed layer", "unchanged layer"), strict=True):
        for part in [group] if what and len(group) > 1 else [[layer] for layer in group]:
            names = [layer.name for layer in part]
            place.update(dict.fromkeys(names, len(boxes)))
            fold = Box(counted(len(part), what), "folded away", "folded", listing(names, 20))
            boxes.append(fold if len(part) > 1 else _box(part[0], marks.get(names[0], "")))
    edges = {(place[source], place[layer.name]) for layer in layers for source in layer.sources if source in place}
    # Between folds, a line that runs upwards says nothing of a loop.
    edges = {edge for edge in edges if edge[0] < edge[1] or all(boxes[end].mark != "folded" for end in edge)}
    return _laid_out(boxes, edges)


def _box(layer: Layer, mark: str) -> Box:
    name = layer.name if len(layer.name) <= _CHARACTERS else "…" + layer.name[1 - _CHARACTERS :]
    shape = str(layer.shape)
    fits = len(layer.layer_class + shape) < _CHARACTERS + 3
    detail = f"{layer.layer_class} {shape}" if fits else shape[: _CHARACTERS + 3]
    return Box(name, detail, mark, f"{layer.name} ({layer.layer_class}) {shape}" + (f": {mark}" if mark else ""))


def _laid_out(boxes: list[Box], edges: set[tuple[int, int]]) -> Drawing:
    """Place the boxes in rows. An edge from a later box to an earlier one is drawn, but does not affect the layout."""
    arranged = rows.arrange(len(boxes), [(one, other) for one, other in edges if one < other])
    at = {place: (_MARGIN + x * _COLUMN, 4 + HEIGHT / 2 + place.row * _ROW) for place, x in arranged.centres.items()}
    centres = {place.node: point for place, point in at.items() if not place.is_point}
    lines = []
    for upper, lower in arranged.links:
        (x0, y0), (x1, y1) = at[upper], at[lower]
        start, end = y0 + HEIGHT / 2, y1 - HEIGHT / 2
        middle = (start + end) / 2
        curve = f"M{x0:.0f} {start:.0f}C{x0:.0f} {middle:.0f} {x1:.0f} {middle:.0f} {x1:.0f} {end:.0f}"
        lines.append((curve + (f"V{y1 + HEIGHT / 2:.0f}" if lower.is_point else ""), False))
    for one, other in sorted(edge for edge in edges if edge[0] > edge[1]):
        (x0, y0), (x1, y1) = ((x + WIDTH / 2, y) for x, y in (centres[one], centres[other]))
        bend = max(x0, x1) + _MARGIN
        lines.append((f"M{x0:.0f} {y0:.0f}C{bend:.0f} {y0:.0f} {bend:.0f} {y1:.0f} {x1:.0f} {y1:.0f}", True))
    placed = [
        replace(box, x=round(centres[i][0] - WIDTH / 2), y=round(centres[i][1] - HEIGHT / 2))
        for i, box in enumerate(boxes)
    ]
    width = max(*(x for x, _ in at.values()), *(box.x + WIDTH for box in placed)) + _MARGIN
    return Drawing(placed, lines, round(width), round(max(box.y for box in placed)) + HEIGHT + 4)
