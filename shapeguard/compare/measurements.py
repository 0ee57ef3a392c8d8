"""Pairs the measurements of two snapshots, on the batches that both have run."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from shapeguard.compare.tolerance import agree
from shapeguard.probe.protocol.snapshot import IN_EVAL, MAIN_BATCH, Measurement, MeasurementKind, NotRun, StepRun

# These are about a variable, whichever layer holds it.
_OF_VARIABLES = {"gradient", "state", "update", "init", "params"}


class Sides(NamedTuple):
    """One measurement before and after. At least one side has it."""

    old: Measurement | None
    new: Measurement | None

    @property
    def either(self) -> Measurement:
        found = self.new or self.old
        assert found
        return found

    @property
    def not_run(self) -> list[NotRun]:
        return [side.not_run for side in self if side and side.not_run]

    @property
    def numbers(self) -> list[dict[str, float | None]]:
        return [side.numbers if side and side.numbers else {} for side in self]

    def values_differ(self, rtol: float, atol: float) -> bool:
        old, new = (side and side.values for side in self)
        return bool(old and new and not agree(old, new, atol + rtol * max(old.scale, new.scale)))


class MeasurementPairs:
    """It is empty unless both snapshots were made with `--values`, in format 2 or later."""

    def __init__(self, before: StepRun | None, after: StepRun | None) -> None:
        self.runs = (before, after) if before and after else ()
        self.step = after.name if after else ""
        old, new = (run.batches if run and self.runs else {} for run in (before, after))
        self.batches = {name: text for name, text in new.items() if old.get(name) == text}
        self.unlike = {name: (old[name], text) for name, text in new.items() if old.get(name, text) != text}
        """The batches that the two sides ran with other labels."""
        self.autocast = any(run.autocast for run in self.runs)
        sides = [{_key(item): item for item in run.measurements} for run in self.runs]
        self._by_kind: dict[MeasurementKind, list[Sides]] = defaultdict(list)
        for key in {**sides[1], **sides[0]} if sides else ():
            pair = Sides(sides[0].get(key), sides[1].get(key))
            if pair.either.batch in ("", *self.batches):
                self._by_kind[pair.either.kind].append(pair)
        self._stopped = [{item.batch for item in side.values() if item.fails or _is_unable(item)} for side in sides]

    @property
    def shares_main_batch(self) -> bool:
        return MAIN_BATCH not in self.unlike

    def of(self, *kinds: MeasurementKind) -> Iterator[Sides]:
        """Yield the pairs of these kinds, or of all."""
        return (pair for kind in kinds or list(self._by_kind) for pair in self._by_kind[kind])

    def fails_on_one_side(self, pair: Sides) -> bool:
        """Return whether one side fails where the other ran. One that failed elsewhere may not have got this far."""
        for side, other, stopped in zip(pair, pair[::-1], self._stopped[::-1], strict=True):
            if side and side.fails:
                return not (other.fails or _is_unable(other)) if other else side.batch not in stopped
        return False

    def is_stopped_on_both_sides(self, batch: str) -> bool:
        return all(batch in side for side in self._stopped)

    def note(self, batch: str) -> str | None:
        """Say which batch a change shows on, unless that is the main one."""
        if batch in ("", MAIN_BATCH):
            return None
        if batch.startswith(MAIN_BATCH):
            return "with the train flag off"
        if batch.endswith(IN_EVAL):
            return f"with the train flag off, on the {batch.removesuffix(IN_EVAL)} batch: {self.batches[batch]}"
        return f"with {batch}" if batch.endswith("draws") else f"on the {batch} batch: {self.batches[batch]}"


def _key(item: Measurement) -> tuple[str, ...]:
    return "" if item.subject and item.kind in _OF_VARIABLES else item.layer, item.kind, item.subject, item.batch


def _is_unable(item: Measurement) -> bool:
    return item.not_run is not None and item.not_run.why == "unable"
