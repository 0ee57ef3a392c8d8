"""Finds the changes in a step beyond its forward pass: losses, state, draws, initial values and the update.

A change here is an effect if the forward pass has changed in its layer or upstream of it.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from shapeguard.compare.draws import draw_changes
from shapeguard.compare.forward import Forward
from shapeguard.compare.gradients import gradient_changes
from shapeguard.compare.tolerance import distributions_agree, numbers_agree
from shapeguard.core.change import Change, RunState
from shapeguard.probe.protocol.snapshot import ENGINE, MAIN_BATCH, Measurement

_SETTINGS = "scale", "as_error", "use_normalized_loss"


def training_changes(forward: Forward) -> list[Change]:
    return _Finder(forward).find() if forward.pair.measured.runs else []


class _Finder:
    def __init__(self, forward: Forward) -> None:
        self._forward, self._pair, self._measured = forward, forward.pair, forward.pair.measured
        self._tolerance, self._altered, self._upstream = forward.tolerance, forward.altered, forward.upstream

    def find(self) -> list[Change]:
        draws = draw_changes(self._forward)
        losses = _first_of_each(self._losses(next((item.origin for item in draws if item.level == "change"), None)))
        sources = {item.either.layer for item in self._measured.of("loss")}
        sources |= self._pair.projected_outputs
        with_gradients = (change for change in losses if not _has_other_draws(change.new.measurement))
        origins = [*(change.origin for change in with_gradients), *map(self._upstream.get, sorted(sources))]
        rest = *self._failures(), *self._state(), *draws, *self._initial(), *self._updates(), *self._saved()
        origin, has_other_losses = next(filter(None, origins), None), not all(change.caused_by for change in losses)
        gradients = [] if self._forward.incomparable else gradient_changes(self._forward, origin, has_other_losses)
        return [*losses, *_first_of_each(rest), *gradients]

    def _failures(self) -> Iterator[Change]:
        # A layer that fails on the main batch has its change already.
        layers = (*self._pair.old.values(), *self._pair.new.values())
        broken = {layer.name for layer in layers if layer.not_run and not layer.not_run.is_harmless}
        for sides in filter(self._measured.fails_on_one_side, self._measured.of()):
            item = sides.either
            if item.layer not in self._forward.absent and (item.kind != "values" or item.layer not in broken):
                old, new = (RunState(side.not_run if side and side.fails else None) for side in sides)
                change = self._pair.measured_change(sides, self._upstream.get(item.layer))
                yield replace(change, old=old, new=new, note="in the engine" if item.subject == ENGINE else change.note)

    def _losses(self, origin_of_draws: str | None) -> Iterator[Change]:
        origin = None
        fails_to_build = any(sides.not_run and not sides.either.batch for sides in self._measured.of("loss"))
        for sides in sorted(
            self._forward.comparable("loss"), key=lambda sides: sides.either.layer == self._measured.step
        ):
            item, (old, new) = sides.either, sides.numbers
            if sides.not_run or (not all(sides) and (item.batch != MAIN_BATCH or fails_to_build)):
                continue
            rtol, atol = self._forward.limit(sides), 0 if item.subject == "constraints" else self._tolerance.atol
            differing = [
                key
                for key in {**old, **new}
                if not (key in old and key in new and numbers_agree(old[key], new[key], rtol, atol))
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
        for sides in self._forward.comparable("state"):
            # A buffer that no checkpoint holds may be a cache, which one side does without.
            is_one_sided = not all(sides) and sides.either.subject in saved
            if is_one_sided or sides.values_differ(self._forward.limit(sides), self._tolerance.atol):
                yield self._pair.measured_change(sides, self._upstream.get(sides.either.layer))

    def _initial(self) -> Iterator[Change]:
        for sides in self._measured.of("init"):
            old, new = sides
            if not old or not new or new.subject in self._altered:
                continue
            if old.distribution and new.distribution:
                is_fixed_alike = bool(old.values) == bool(new.values) and not sides.values_differ(
                    self._tolerance.rtol, 0
                )
                differs = not (is_fixed_alike and distributions_agree(old.distribution, new.distribution))
            else:
                differs = not (old.values and new.values) or sides.values_differ(self._tolerance.rtol, 0)
            if differs:
                yield self._pair.measured_change(sides, None)

    def _updates(self) -> Iterator[Change]:
        updates = [sides for sides in self._measured.of("update") if not sides.not_run]
        # Clipping by the global norm makes each update depend on all the variables that have a gradient.
        same_variables = not self._altered and all(map(all, updates))
        found = []
        for sides in filter(all, updates):
            old, new = sides.numbers
            options = [key for key in new if key in old and not numbers_agree(old[key], new[key], 1e-6)]
            if options or (same_variables and sides.values_differ(self._tolerance.rtol, 0)):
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


def _first_of_each(changes: Iterable[Change]) -> list[Change]:
    """Keep one change for each subject of a layer, from the first batch that shows it."""
    kept: dict[object, Change] = {}
    for change in changes:
        kept.setdefault((change.key, getattr(change.new, "subject", None)), change)
    return list(kept.values())
