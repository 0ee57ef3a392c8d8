"""Finds the changes in a step beyond its forward pass: losses, state, draws, initial values and the update.

A change here is an effect if the forward pass has changed in its layer or upstream of it.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from shapeguard.compare import tolerance as within
from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.gradients import gradient_changes
from shapeguard.compare.measurements import Sides
from shapeguard.core.change import Change, RunState
from shapeguard.core.graph import reached_from
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.snapshot import CHANCES, ENGINE, MAIN_BATCH, Measurement, MeasurementKind

_SETTINGS = "scale", "as_error", "use_normalized_loss"
# Where all is dropped, a norm may be left with nothing but rounding.
_DRAWN_ROUNDING = 1e-4


def training_changes(
    pair: SnapshotPair, forward: Sequence[Change], incomparable: Collection[str], tolerance: Tolerance
) -> list[Change]:
    """Return the changes. `incomparable` are the layers that ran on other variables or draws."""
    if not pair.measured.runs:
        return []
    return _Finder(pair, [change for change in forward if change.level == "change"], incomparable, tolerance).find()


class _Finder:
    def __init__(
        self, pair: SnapshotPair, forward: list[Change], incomparable: Collection[str], tolerance: Tolerance
    ) -> None:
        self._pair, self._measured, self._tolerance = pair, pair.measured, tolerance
        self._incomparable = {*incomparable, self._measured.step} if incomparable else set()
        self._altered = {
            side.name for item in forward if item.kind == "params" for side in (item.old, item.new) if side
        }
        """The variables that are new, gone or otherwise shaped."""
        self._forward = {item.layer or "": item.origin or "" for item in reversed(forward) if item.kind != "params"}
        self._upstream = self._downstream_of(self._forward)

    def find(self) -> list[Change]:
        draws = list(self._draws())
        losses = _first_of_each(self._losses(draws[0].origin if draws else None))
        sources = {item.either.layer for item in self._measured.of("loss")}
        with_gradients = (change for change in losses if not _has_other_draws(change.new.measurement))
        origins = [*(change.origin for change in with_gradients), *map(self._upstream.get, sorted(sources))]
        rest = *self._failures(), *self._state(), *draws, *self._initial(), *self._updates(), *self._saved()
        gradients = gradient_changes(self._pair, self._altered, next(filter(None, origins), None), self._tolerance)
        return [*losses, *_first_of_each(rest), *([] if self._incomparable else gradients)]

    def _downstream_of(self, origins: dict[str, str]) -> dict[str, str]:
        """Spread each layer's origin to all that reads it. The step reads every layer."""
        reached = {name: origins[root] for name, root in reached_from(origins, self._pair.readers).items()}
        return {self._measured.step: origins[min(origins, key=self._pair.rank)], **reached} if origins else {}

    def _is_on_both_sides(self, layer: str) -> bool:
        return layer in self._pair.aligned or layer == self._measured.step

    def _comparable(self, kind: MeasurementKind) -> Iterator[Sides]:
        for sides in self._measured.of(kind):
            layer, subject = sides.either.layer, sides.either.subject
            if self._is_on_both_sides(layer) and layer not in self._incomparable and subject not in self._altered:
                yield sides

    def _limit(self, sides: Sides) -> float:
        """Return the relative tolerance."""
        batch = sides.either.batch
        return max(self._tolerance.rtol * within.looseness(batch), self._pair.precision(batch))

    def _values_differ(self, sides: Sides, rtol: float, atol: float) -> bool:
        old, new = (side and side.values for side in sides)
        return bool(old and new and not within.agree(old, new, atol + rtol * max(old.scale, new.scale)))

    def _failures(self) -> Iterator[Change]:
        # A layer that fails on the main batch has its change already.
        layers = (*self._pair.old.values(), *self._pair.new.values())
        broken = {layer.name for layer in layers if layer.not_run and not layer.not_run.is_harmless}
        for sides in filter(self._measured.fails_on_one_side, self._measured.of()):
            item = sides.either
            if self._is_on_both_sides(item.layer) and (item.kind != "values" or item.layer not in broken):
                old, new = (RunState(side.not_run if side and side.fails else None) for side in sides)
                change = self._pair.measured_change(sides, self._upstream.get(item.layer))
                yield replace(change, old=old, new=new, note="in the engine" if item.subject == ENGINE else change.note)

    def _losses(self, origin_of_draws: str | None) -> Iterator[Change]:
        origin = None
        fails_to_build = any(sides.not_run and not sides.either.batch for sides in self._measured.of("loss"))
        for sides in sorted(self._comparable("loss"), key=lambda sides: sides.either.layer == self._measured.step):
            item, (old, new) = sides.either, _numbers(sides)
            if sides.not_run or (not all(sides) and (item.batch != MAIN_BATCH or fails_to_build)):
                continue
            rtol, atol = self._limit(sides), 0 if item.subject == "constraints" else self._tolerance.atol
            differing = [
                key
                for key in {**old, **new}
                if not (key in old and key in new and within.numbers_agree(old[key], new[key], rtol, atol))
            ]
            if settings := [key for key in differing if key in _SETTINGS and all(sides)]:
                change = self._pair.measured_change(sides, None, settings)
            elif differing:
                explained = origin if item.layer == self._measured.step else None
                explained = explained or (origin_of_draws if _has_other_draws(item) else None)
                change = self._pair.measured_change(sides, explained or self._upstream.get(item.layer), differing)
            else:
                continue
            origin = origin or change.origin
            yield change

    def _state(self) -> Iterator[Change]:
        saved = {variable.name for layer in self._pair.new.values() for variable in layer.variables}
        for sides in self._comparable("state"):
            # A buffer that no checkpoint holds may be a cache, which one side does without.
            is_one_sided = not all(sides) and sides.either.subject in saved
            if is_one_sided or self._values_differ(sides, self._limit(sides), self._tolerance.atol):
                yield self._pair.measured_change(sides, self._upstream.get(sides.either.layer))

    def _draws(self) -> Iterator[Change]:
        found: dict[str, Change] = {}
        for sides in self._comparable("random"):
            layer, (old, new) = sides.either.layer, _numbers(sides)
            chances = [side.get(CHANCES) for side in (old, new)]
            old, new = ({key: side[key] for key in side if key != CHANCES} for side in (old, new))
            is_resized = old.get("drawn") != new.get("drawn")
            # Not every way to make a choice is recognised. One that only one side has is judged by its outcomes.
            if is_resized or not (old.items() <= new.items() or new.items() <= old.items()):
                found[layer] = self._pair.measured_change(sides, self._forward.get(layer) if is_resized else None)
            elif None not in chances and not within.numbers_agree(chances[0], chances[1], self._limit(sides)):
                found[layer] = self._pair.measured_change(sides, self._upstream.get(layer), [CHANCES])
        yield from found.values()
        yield from self._rare_outcomes(found)

    def _rare_outcomes(self, found: dict[str, Change]) -> Iterator[Change]:
        """Yield the changes in the passes with other draws. `found` has the layers whose draws themselves changed."""
        origins = {**{name: change.origin or name for name, change in found.items()}, **self._forward}
        parts = {name: origins[layer.part_of] for name, layer in self._pair.new.items() if layer.part_of in found}
        drawn_by_step = {name: self._measured.step for name in self._pair.new if self._measured.step in found}
        explained = {**drawn_by_step, **self._downstream_of({**parts, **origins})}
        for sides in sorted(self._comparable("random"), key=lambda sides: self._pair.rank(sides.either.layer)):
            layer = sides.either.layer
            if layer not in origins and self._values_differ(sides, self._limit(sides), _DRAWN_ROUNDING):
                if layer not in explained:
                    explained = {**self._downstream_of({layer: layer}), **explained}
                # What a change to the forward pass explains has its own change already.
                if layer not in self._upstream:
                    yield self._pair.measured_change(sides, explained[layer])

    def _initial(self) -> Iterator[Change]:
        for sides in self._measured.of("init"):
            old, new = sides
            if not old or not new or new.subject in self._altered:
                continue
            if old.distribution and new.distribution:
                is_fixed_alike = bool(old.values) == bool(new.values) and not self._values_differ(
                    sides, self._tolerance.rtol, 0
                )
                differs = not (is_fixed_alike and within.distributions_agree(old.distribution, new.distribution))
            else:
                differs = not (old.values and new.values) or self._values_differ(sides, self._tolerance.rtol, 0)
            if differs:
                yield self._pair.measured_change(sides, None)

    def _updates(self) -> Iterator[Change]:
        updates = [sides for sides in self._measured.of("update") if not sides.not_run]
        # Clipping by the global norm makes each update depend on all the variables that have a gradient.
        same_variables = not self._altered and all(map(all, updates))
        found = []
        for sides in filter(all, updates):
            old, new = _numbers(sides)
            options = [key for key in new if key in old and not within.numbers_agree(old[key], new[key], 1e-6)]
            if options or (same_variables and self._values_differ(sides, self._tolerance.rtol, 0)):
                found.append(self._pair.measured_change(sides, None, options))
        layers, step = {change.layer for change in found}, self._measured.step
        if len(layers) > 1 and layers >= {sides.either.layer for sides in updates if sides.either.subject}:
            # What changes for all layers is the optimizer's doing.
            yield replace(found[0], layer=step, layer_class=None, place=None)
            found = [replace(change, caused_by=step) for change in found if change.layer != step]
        yield from found

    def _saved(self) -> Iterator[Change]:
        for sides in self._measured.of("params"):
            if sides.old != sides.new and sides.either.subject not in self._altered:
                is_needed = not sides.new.not_run if sides.new else bool(sides.old and sides.old.not_run)
                yield replace(self._pair.measured_change(sides, None), breaks_checkpoints=is_needed)


def _has_other_draws(item: Measurement | None) -> bool:
    return item is not None and item.batch.endswith("draws")


def _numbers(sides: Sides) -> list[dict[str, float | None]]:
    return [side.numbers if side and side.numbers else {} for side in sides]


def _first_of_each(changes: Iterable[Change]) -> list[Change]:
    """Keep one change for each subject of a layer, from the first batch that shows it."""
    kept: dict[object, Change] = {}
    for change in changes:
        kept.setdefault((change.key, getattr(change.new, "subject", None)), change)
    return list(kept.values())
