"""Judges a draft by its comparisons with the original: whether it is the same model, and whether it has come closer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from shapeguard.core.case import Case
from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, is_built, layers_of
from shapeguard.core.edits import Edits, NewLayer, OptionEdit
from shapeguard.core.kinds import RUN_KINDS
from shapeguard.fix.evidence import Evidence
from shapeguard.fix.layouts import layout_of
from shapeguard.fix.proposals import Proposal
from shapeguard.probe.protocol.inventory import Inventory, NamedAxis, WrittenLayer
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.probe.protocol.snapshot import Layer


@dataclass(frozen=True)
class DraftVerdict:
    edits: Edits
    text: str
    structures: list[Comparison]
    """One for each mode and stage, without values. Their builds have the inventories."""
    runs: list[Comparison] | None = None
    """None if the structures have failed, or no more was asked."""

    @cached_property
    def evidence(self) -> Evidence:
        return evidence_of([item.after for item in self.structures])

    @property
    def failing(self) -> list[Comparison]:
        """The comparisons that show an impact, or cannot rule one out for what they show."""
        return list(filter(_breaks, self.structures) if self.runs is None else filter(may_have_impact, self.runs))

    @property
    def remaining(self) -> list[Comparison]:
        """The failing comparisons, without the causes that do no harm. A layer that an edit has added is one."""

        def with_harmful(item: Comparison) -> Comparison:
            origins = {change.origin for change in item.changes if _is_harmful(change, item)}
            return replace(
                item, changes=[change for change in item.changes if change.origin in origins] or item.changes
            )

        return list(map(with_harmful, self.failing))

    @property
    def passes(self) -> bool:
        return self.runs is not None and not self.failing

    @property
    def suspects(self) -> list[str]:
        """The layers that an edit might mend, the likeliest first."""
        found: list[str | None] = []
        for item in self.failing:
            found += (change.origin for change in item.changes if _is_harmful(change, item))
        for item in self.structures:
            # A layer that fails or has other numbers may only show what has moved silently before it.
            if any(new.name in found and _has_moved(old.inputs, new.inputs) for old, new in _layer_pairs(item)):
                found += (new.name for old, new in _moved_layers(item) if not _has_moved(old.inputs, new.inputs))
        return list(filter(None, dict.fromkeys(found)))

    def improves_on(self, earlier: "DraftVerdict", proposal: Proposal) -> bool:
        """Return whether less differs than before the proposal, and nothing new."""
        if self.passes or (earlier.runs is None and self.runs is not None):
            return self.passes or not self.has_cause_in(proposal.layer)
        if earlier.runs is not None:
            return self.runs is not None and self._differing_results < earlier._differing_results
        # No layer of a loop is constructed until all its templates are, so there only the failure shows progress.
        edited = {proposal.layer, *(edit.layer for edit in proposal.edits if isinstance(edit, OptionEdit | NewLayer))}
        fails_later = proposal.layer in earlier._failing_layers and edited.isdisjoint(self._failing_layers)
        now, then = self._differing_structures, earlier._differing_structures
        return now < then or (now == then and fails_later)

    @property
    def _failing_layers(self) -> set[str | None]:
        return {change.layer for item in self.structures for change in item.changes if change.kind == "build"}

    def structures_mended_since(self, earlier: "DraftVerdict") -> set[str | None]:
        return {layer for _, layer in earlier._differing_structures - self._differing_structures}

    def has_graph_of(self, other: "DraftVerdict") -> bool:
        """Return whether two drafts of a net dict build the same ops and the same variables."""

        def built(verdict: DraftVerdict) -> list[tuple[str | None, tuple[Layer, ...]]]:
            return [(_inventory(item.after).graph, layers_of(item.after)) for item in verdict.structures]

        return built(self) == built(other) and all(graph for graph, _ in built(self))

    def changes_more_variables_than(self, other: "DraftVerdict") -> bool:
        """Return whether a layer has other variables than the original, and had the same in a draft that builds."""

        def layers(verdict: DraftVerdict) -> set[str | None]:
            return {change.layer for item in verdict.structures for change in item.changes if change.kind == "params"}

        return all(is_built(item.after) for item in other.structures) and not layers(self) <= layers(other)

    def has_cause_in(self, layer: str | None) -> bool:
        changes = (change for item in self.failing for change in item.changes if _is_harmful(change, item))
        return any(change.layer == layer and not change.caused_by for change in changes)

    @property
    def _differing_structures(self) -> set[tuple[Case | None, str | None]]:
        found: set[tuple[Case | None, str | None]] = set()
        for item in self.structures:
            names: list[str | None] = [new.name for _, new in _moved_layers(item)]
            names += (change.layer for change in item.changes if change.kind == "params")
            if not is_built(item.after):
                after = _inventory(item.after)
                built = {layer.name for layer in after.layers if layer.is_constructed}
                names += [None, *(layer.name for layer in layers_of(item.before) if layer.name not in built)]
            found |= {(item.case, name) for name in names}
        return found

    @property
    def _differing_results(self) -> set[tuple[Case | None, str | None]]:
        return {
            (item.case, change.layer) for item in self.failing for change in item.changes if _is_harmful(change, item)
        }


def evidence_of(outcomes: list[Build | Unfinished | None]) -> Evidence:
    return Evidence(item.inventory for item in outcomes if isinstance(item, Build) and item.inventory)


def may_have_impact(item: Comparison) -> bool:
    """Return False also for a case with layers that run on neither side, if nothing else speaks against it."""
    if item.is_unfinished or not is_built(item.after):
        return True
    is_excused = not all(gap.harmless for gap in item.gaps) and not any(item.impact)
    return item.status == "changed" and not (is_excused and not any(_is_harmful(each, item) for each in item.changes))


def _breaks(item: Comparison) -> bool:
    return not is_built(item.after) or bool(item.impact.checkpoint)


def _is_harmful(change: Change, item: Comparison) -> bool:
    """Return False for a change of the layout alone, unless it is in an output, and for one that has ended."""
    if change.level == "notice":
        return False
    if change.kind in ("values", "lengths") and item.impact.inference is False and _differs_only_later(item):
        return False
    if change.kind in (*RUN_KINDS, "build", "params"):
        return True
    outputs = (layer.name for side in (item.before, item.after) for layer in layers_of(side) if layer.is_output)
    return change.kind in ("layer", "dims", "dtype") and change.tensor in outputs


def _differs_only_later(item: Comparison) -> bool:
    """Return whether the losses and gradients agree, and something else accounts for the impact."""
    kinds = {change.kind for change in item.changes if change.level == "change"}
    return kinds.isdisjoint(("loss", "gradient", "state", "random")) and not kinds.isdisjoint(
        ("update", "init", "params")
    )


def _inventory(outcome: Build | Unfinished | None) -> Inventory:
    return (isinstance(outcome, Build) and outcome.inventory) or Inventory()


def _layer_pairs(item: Comparison) -> list[tuple[WrittenLayer, WrittenLayer]]:
    """Pair the layers that both sides have begun to construct. A build that fails has these too."""
    old = {layer.name: layer for layer in _inventory(item.before).layers if layer.is_constructed}
    return [
        (old[new.name], new)
        for new in _inventory(item.after).layers
        if (new.is_constructed or new.inputs) and new.name in old
    ]


def _moved_layers(item: Comparison) -> list[tuple[WrittenLayer, WrittenLayer]]:
    return [
        (old, new) for old, new in _layer_pairs(item) if new.is_constructed and _has_moved([old.output], [new.output])
    ]


def _has_moved(before: Sequence[Sequence[NamedAxis]], after: Sequence[Sequence[NamedAxis]]) -> bool:
    return list(map(layout_of, before)) != list(map(layout_of, after))
