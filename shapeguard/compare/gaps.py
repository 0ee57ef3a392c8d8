"""Finds what `--values` could not compare: the gaps, which make a case partial, and the batches that were left out."""

from collections import defaultdict
from collections.abc import Iterator

from shapeguard.compare.measurements import MeasurementPairs, Sides
from shapeguard.compare.values import reseeded
from shapeguard.core.comparison import Gap
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.snapshot import ENGINE, IN_EVAL, MAIN_BATCH, Snapshot

_PARTS = {"loss": "its loss", "gradient": "the backward pass", "update": "the optimizer"}


def gaps(before: Snapshot, after: Snapshot, tolerance: Tolerance) -> list[Gap]:
    """Return the layers whose values were asked for and cannot be compared."""
    old = {layer.name: layer for layer in before.layers}
    pairs = [(old[layer.name], layer) for layer in after.layers if layer.name in old]
    incomparable = reseeded(pairs, tolerance)
    found = []
    for one, other in pairs:
        reasons = [side.not_run for side in (other, one) if side.not_run]
        if not one.values and not one.not_run:
            found.append(Gap(one.name, "the golden has no values; `record --values` adds them", one_sided=True))
        elif reasons:
            serious = [item for item in reasons if not item.is_harmless]
            found.append(Gap(one.name, str((serious or reasons)[0]), harmless=not serious, one_sided=len(serious) == 1))
        elif one.name in incomparable:
            found.append(Gap(one.name, incomparable[one.name], one_sided=True))
    return [*found, *_measurement_gaps(MeasurementPairs(before.run, after.run))]


def _measurement_gaps(measured: MeasurementPairs) -> Iterator[Gap]:
    for name, (old, new) in measured.unlike.items():
        yield Gap(measured.step, f"the {name} batch fits as {old} before, and as {new} after", one_sided=True)
    if measured.runs:
        before, after = (run.vacuous or {} for run in measured.runs)
        yield from (Gap(name, after[name]) for name in after if name in before)
    if not any(map(measured.fails_on_one_side, measured.of("values"))):
        for pair in measured.of("values"):
            is_unable = [reason.why for reason in pair.not_run] == ["unable"] and pair.either.subject != ENGINE
            if is_unable and not measured.is_stopped_on_both_sides(pair.either.batch):
                yield Gap(pair.either.layer, f"{measured.note(pair.either.batch)}: {pair.not_run[0]}", one_sided=True)
    moved = [side.values.scale for pair in measured.of("update") for side in pair if side and side.values]
    if moved and not any(moved):
        yield Gap(measured.step, "the update is 0, which proves nothing; --step or --epoch may give a learning rate")
    # A part of the step that fails on one batch is covered by the others.
    parts: dict[tuple[str, str], list[Sides]] = defaultdict(list)
    for pair in measured.of("loss", "gradient", "update"):
        item = pair.either
        parts[item.layer if item.kind == "loss" else measured.step, item.kind].append(pair)
    for (layer, kind), pairs in parts.items():
        serious = [[reason for reason in pair.not_run if not reason.is_harmless] for pair in pairs]
        ran = any(all(pair) and not reasons for pair, reasons in zip(pairs, serious, strict=True))
        if any(serious) and not ran and not any(map(measured.fails_on_one_side, pairs)):
            reasons = next(filter(None, serious))
            yield Gap(layer, f"{_PARTS[kind]}: {reasons[0]}", one_sided=len(reasons) == 1)


def left_out_batches(before: Snapshot, after: Snapshot) -> list[str]:
    """Say which batches the model rejects on both sides, or could not be observed on."""
    measured = MeasurementPairs(before.run, after.run)
    broken = {layer.name for layer in after.layers if layer.not_run}
    found: dict[str, str] = {}
    for pair in measured.of("values", "loss", "gradient"):
        item, serious = pair.either, [reason for reason in pair.not_run if not reason.is_harmless]
        if not serious or item.layer in broken or measured.fails_on_one_side(pair):
            continue
        if item.subject != ENGINE and item.batch and (item.kind == "values" or not item.batch.startswith(MAIN_BATCH)):
            where = "the backward pass" if item.kind == "gradient" else item.layer
            name = item.batch.removesuffix(IN_EVAL)
            what = f"{name} {'pass' if name.endswith('draws') else 'batch'}{item.batch.removeprefix(name)}"
            found.setdefault(item.batch, f"the {what} ({where} rejects it: {serious[0].detail})")
    return list(found.values())
