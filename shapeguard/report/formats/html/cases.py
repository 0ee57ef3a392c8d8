"""Works out the card of each case that has changes: its table, its drawings and its plot."""

from dataclasses import dataclass
from typing import NamedTuple

from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, Culprit, layers_of
from shapeguard.report.causes import Sides
from shapeguard.report.formats.html.graph import Drawing, Network, mark_of
from shapeguard.report.formats.html.plot import Plot, plot
from shapeguard.report.overview import Overview


class _Share(NamedTuple):
    """How much of each thing a card may have. The cards share a page's total, so that it loads quickly."""

    rows: int
    kept_layers: int
    whole_network: int
    points: int

    @classmethod
    def among(cls, cards: int) -> "_Share":
        return cls(max(12_000 // cards, 10), min(max(3_000 // cards, 6), 30), 5_000 // cards, max(1_000 // cards, 20))


class Row(NamedTuple):
    change: Change
    culprit: Culprit | None

    @property
    def mark(self) -> str:
        return mark_of(self.change)

    def sides(self, whole: bool = False) -> Sides:
        return Sides.of(self.change, whole)


@dataclass(frozen=True)
class Card:
    item: Comparison
    rows: list[Row]
    variables: list[Row]
    """The changes that keep a checkpoint from loading."""
    left_out: int
    folded: Drawing | None
    whole: Drawing | None
    """What the folds open to, if there are any and the page has room."""
    plot: Plot | None


def cards(overview: Overview) -> list[Card]:
    items = [item for item in overview.diff.comparisons if item.changes or overview.culprits_of(item)]
    items.sort(key=lambda item: overview.ending_of(item) not in ("changed", "undone"))
    return [_card(overview, item, _Share.among(len(items))) for item in items]


def _card(overview: Overview, item: Comparison, share: _Share) -> Card:
    culprits = overview.culprits_of(item)
    rows = [Row(change, culprit) for culprit in culprits if item.case for change in culprit.changes[item.case]]
    traced = {row.change.key for row in rows}
    rows += (Row(change, None) for change in item.changes if change.key not in traced)
    changes = [row.change for row in rows]
    # Where some have to go, the causes and the variables stay.
    ranked = sorted(range(len(rows)), key=lambda at: (bool(changes[at].caused_by), not changes[at].breaks_checkpoints))
    place = {id(culprit): index for index, culprit in enumerate([*culprits, None])}
    shown = sorted((rows[at] for at in ranked[: share.rows]), key=lambda row: place[id(row.culprit)])
    marks = {row.change.tensor: row.mark for row in (rows[at] for at in reversed(ranked))}
    return Card(
        item,
        [row for row in shown if not row.change.breaks_checkpoints],
        [row for row in shown if row.change.breaks_checkpoints],
        len(rows) - len(shown),
        *_drawings(item, changes, share),
        plot(item.distances, marks, share.points) if item.distances else None,
    )


def _drawings(item: Comparison, changes: list[Change], share: _Share) -> tuple[Drawing | None, Drawing | None]:
    layers = {layer.name: layer for layer in layers_of(item.after) or layers_of(item.before)}
    # A layer that is gone is drawn too, with its inputs. One that has another name now is not.
    gone = {change.tensor for change in changes if change.kind == "layer" and change.new is None}
    layers |= {
        old.name: old for old in layers_of(item.before) if old.name not in layers and gone & {old.name, old.call}
    }
    if not layers:
        return None, None
    network = Network(list(layers.values()), changes)
    folded = network.folded(share.kept_layers)
    opens = any(node.layers[1:] for node in folded.nodes) and len(layers) <= share.whole_network
    return network.draw(folded, folded), network.draw(network.whole(), folded) if opens else None
