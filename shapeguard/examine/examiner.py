"""Compares cases, and builds what their two snapshots leave open.

1. If the new side has seeded a variable differently, as after a rename, it is built on the old side's weights.
2. If a change may be rounding, both sides are built in float64, and what vanishes there is none.
3. An inspection runs each layer on the inputs that it had before, and compares element by element.

The last two need both revisions, so they do not apply to a golden. If a further build fails, the changes stand.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from shapeguard.compare import rounding
from shapeguard.compare.cases import judged, with_all_changes
from shapeguard.compare.renames import Renames
from shapeguard.compare.weights import best_seeds
from shapeguard.core.case import Case, Seeds
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Comparison, is_built
from shapeguard.core.errors import UntestableError
from shapeguard.core.kinds import Tolerance
from shapeguard.core.results import CodeNotRun
from shapeguard.core.revision import Package, Revision
from shapeguard.examine.edits import merged
from shapeguard.examine.functions import FunctionFinder
from shapeguard.examine.inspection import InspectionPlan, scope_of
from shapeguard.examine.package_edits import PackageEdits
from shapeguard.probe.protocol.inspection import Findings, Scope
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.revisions.trees import Trees
from shapeguard.runner.runner import Runner
from shapeguard.system.store import Store


class Side(NamedTuple):
    """A case at a revision, and what it has built to."""

    revision: Revision
    case: Case
    outcome: Build | Unfinished

    @property
    def snapshot(self) -> Snapshot:
        assert isinstance(self.outcome, Build)
        return self.outcome.snapshot

    def with_seeds(self, seeds: Seeds) -> "Side":
        return self._replace(case=replace(self.case, seeds=seeds))


@dataclass(eq=False)
class _Examination:
    """A changed case, with the builds that it is judged by so far."""

    old: Side
    new: Side
    comparison: Comparison
    inspection: tuple[InspectionPlan, tuple[Findings, Findings]] | None = None

    @property
    def causes(self) -> list[Change]:
        return [item for item in self.comparison.changes if not item.caused_by and item.level == "change"]

    def persists_in(self, other: Comparison) -> bool:
        """Return whether another comparison shows each of the causes."""
        return {cause.key for cause in self.causes} <= {change.key for change in other.changes}


class Examiner:
    def __init__(self, runner: Runner, trees: Trees, cache: Path) -> None:
        self._runner, self._trees, self._stored_edits = runner, trees, Store(cache / "edits")
        self._edits = functools.cache(self._read_edits)

    def compare(
        self, pairs: Sequence[tuple[Side | Snapshot | None, Side]], selection: Selection, *, needs_package: bool = True
    ) -> list[Comparison]:
        """Compare each new side with its old one, which may also be a golden, or None for a case without one."""
        befores = [old.outcome if isinstance(old, Side) else Build(old) if old else None for old, _ in pairs]
        news = self._on_old_weights(befores, [new for _, new in pairs], selection.tolerance)
        results, changed = [], {}
        for index, ((old, given), before, new) in enumerate(zip(pairs, befores, news, strict=True)):
            results.append(with_all_changes(given.case, before, new.outcome, selection.tolerance))
            # The layer or the kind that the user asks about may turn out to be a cause only on a closer look.
            if isinstance(old, Side) and judged(results[-1], Selection(impact=selection.impact)).status == "changed":
                changed[index] = _Examination(old, new, results[-1])
        with_runs = [item for item in changed.values() if item.old.snapshot.run and item.new.snapshot.run]
        self._judge_rounding(with_runs, selection.tolerance)
        # The first inspection may find further causes, which take another.
        for _ in range(2):
            self._inspect(with_runs, selection.tolerance)
        for index, item in changed.items():
            before, after = results[index].before, results[index].after
            assert isinstance(before, Build) and isinstance(after, Build)
            changes = self._described(item, FunctionFinder(self._sole_difference(item), before, after))
            impact, in_float64 = item.comparison.impact, item.new.case.float64
            found = item.inspection[1][1].outputs if item.inspection else {}
            outputs = [effect._replace(elements=found.get(effect.layer)) for effect in item.comparison.outputs]
            results[index] = replace(
                results[index],
                changes=changes,
                impact=impact,
                in_float64=in_float64,
                outputs=outputs,
                distances=item.comparison.distances,
            )
        return [judged(item, selection, needs_package=needs_package) for item in results]

    def code_not_run(self, base: Revision, revision: Revision, comparisons: Sequence[Comparison]) -> list[CodeNotRun]:
        """Return the edits between two revisions that none of the cases has run."""
        old, new = (
            [side.coverage for side in sides if isinstance(side, Build) and side.coverage]
            for sides in zip(*((item.before, item.after) for item in comparisons), strict=True)
        )
        edits = self._edits(base.tested, revision.tested)
        # Most of a library's release is about other models, and would take minutes to read.
        files = (
            {name for side in (*old, *new) for name in side}
            if base.is_library_release or revision.is_library_release
            else None
        )
        return list(edits.not_run(merged(old) if old else None, merged(new), files)) if edits else []

    def _on_old_weights(
        self, befores: Sequence[Build | Unfinished | None], news: list[Side], tolerance: Tolerance
    ) -> list[Side]:
        def snapshot(side: Side, seeds: Seeds) -> Snapshot | None:
            (built,) = self._rebuilt([side.with_seeds(seeds)])
            return built.snapshot if built else None

        reseeded = {
            index: (before.snapshot, renames)
            for index, (before, new) in enumerate(zip(befores, news, strict=True))
            if is_built(before)
            and is_built(new.outcome)
            and (renames := Renames(before.snapshot, new.snapshot)).seeds()
        }
        # The runner keeps these builds, and makes them side by side.
        self._rebuilt([news[index].with_seeds(renames.seeds()) for index, (_, renames) in reseeded.items()])
        wanted = [
            news[index].with_seeds(best_seeds(before, renames, functools.partial(snapshot, news[index]), tolerance))
            for index, (before, renames) in reseeded.items()
        ]
        rebuilt = dict(zip(reseeded, self._rebuilt(wanted), strict=True))
        return [rebuilt.get(index) or new for index, new in enumerate(news)]

    def _judge_rounding(self, items: list[_Examination], tolerance: Tolerance) -> None:
        items = [item for item in items if any(map(rounding.may_be_rounding, item.causes))]
        # For a large model, the passes that show the causes are tried first. Mostly they settle it.
        large = [item for item in items if rounding.is_large(item.new.snapshot)]
        for item, old, new in self._in_float64(large, lambda item: scope_of(item.causes)):
            if old and new and item.persists_in(with_all_changes(new.case, old.outcome, new.outcome, tolerance)):
                items.remove(item)
        for item, old, new in self._in_float64(items, lambda item: None):
            usual = item.old.snapshot, item.new.snapshot
            if old and new and rounding.rounds_alike(usual, (old.snapshot, new.snapshot), tolerance):
                precise = with_all_changes(new.case, old.outcome, new.outcome, tolerance)
                if not item.persists_in(precise):
                    item.old, item.new, item.comparison = old, new, precise

    def _in_float64(
        self, items: list[_Examination], scope: Callable[[_Examination], Scope | None]
    ) -> Iterable[tuple[_Examination, Side | None, Side | None]]:
        sides = ((side, scope(item)) for item in items for side in (item.old, item.new))
        built = self._rebuilt([side._replace(case=replace(side.case, float64=True, scope=own)) for side, own in sides])
        return zip(items, built[::2], built[1::2], strict=True)

    def _inspect(self, items: list[_Examination], tolerance: Tolerance) -> None:
        planned, wanted = [], []
        for item in (item for item in items if any(cause.kind != "params" for cause in item.causes)):
            plan = InspectionPlan(item.old.snapshot, item.new.snapshot, item.comparison.changes, tolerance)
            if not item.inspection or plan.goes_beyond(item.inspection[0]):
                first, second = plan.jobs((item.old.revision.identity, item.old.case))
                planned.append((item, plan))
                old = replace(item.old.case, inspection=first, scope=plan.scope)
                new = replace(item.new.case, inspection=second, scope=plan.scope)
                wanted.append(((item.old.revision, old), (item.new.revision, new)))
        for (item, plan), findings in zip(planned, self._runner.inspect(wanted), strict=True):
            if findings:
                sides = item.old.outcome, item.new.outcome
                item.comparison = with_all_changes(item.new.case, *sides, tolerance, findings[1].replayed)
                item.inspection = plan, findings

    def _described(self, item: _Examination, finder: FunctionFinder) -> list[Change]:
        def described(cause: Change) -> Change:
            if item.inspection:
                return item.inspection[0].described(cause, item.inspection[1], finder)
            return cause.in_function(finder.only_edited)

        causes = set(item.causes)
        return [described(change) if change in causes else change for change in item.comparison.changes]

    def _rebuilt(self, sides: list[Side]) -> list[Side | None]:
        """Build each side's case. Return None for one that does not build."""
        built = self._runner.build([(side.revision, [side.case]) for side in sides])
        outcomes = (each[side.case] for side, each in zip(sides, built, strict=True))
        return [
            side._replace(outcome=new) if is_built(new) else None for side, new in zip(sides, outcomes, strict=True)
        ]

    def _sole_difference(self, item: _Examination) -> PackageEdits | None:
        """Return the edits to the packages under test, unless the two sides differ in more than that."""
        old, new = (
            (
                side.revision.environment,
                self._runner.overlays.of(side.revision),
                side.revision.fixed,
                side.case.config,
                side.case.overrides,
            )
            for side in (item.old, item.new)
        )
        return self._edits(item.old.revision.tested, item.new.revision.tested) if old == new else None

    def _read_edits(self, befores: tuple[Package, ...], afters: tuple[Package, ...]) -> PackageEdits | None:
        pairs = [(old, new) for old, new in zip(befores, afters, strict=False) if old != new]
        if not pairs or any(old.content is None for old, _ in pairs):
            return None
        try:
            folders = {new: (self._trees.folder(old), self._trees.folder(new)) for old, new in pairs}
        except UntestableError:
            return None
        return PackageEdits(folders, self._stored_edits)
