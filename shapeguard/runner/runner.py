import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from shapeguard.core.case import Case
from shapeguard.core.errors import UntestableError
from shapeguard.probe.protocol.messages import Build, Outcome, Unfinished, Untestable
from shapeguard.revisions import Revision, Sources
from shapeguard.revisions.environment import Environment, probe_variables
from shapeguard.runner.cache import Cache
from shapeguard.runner.client import Order
from shapeguard.runner.reuse import Reuse

Task = Literal["snapshot", "export", "laws"]
Wanted = Sequence[tuple[Revision, Iterable[Case]]]

# Tracing slows a build down, and pays only for the cases that a search goes on with.
_MOST_TRACED = 64
_LOOK_AHEAD = 50


class Progress:
    """Hears of the work as it goes. This one stays silent."""

    def start(self, revisions: Sequence[Revision], cases: int) -> None:
        """Cases that the cache lacks are about to be built."""

    def advance(self) -> None:
        """One of them is done."""


class Builder(Protocol):
    @property
    def width(self) -> int:
        """How many cases it builds at a time."""

    def run(self, orders: Sequence[Order]) -> Iterator[tuple[int, Outcome]]: ...


class Runner:
    def __init__(
        self,
        sources: Sources,
        environment: Environment,
        cache: Path,
        builder: Callable[[], Builder],
        progress: Progress,
    ) -> None:
        self._sources, self._progress = sources, progress
        self._cache = Cache(cache / "builds", environment, probe_variables())
        self._builder = functools.cache(builder)
        self.forget()

    def forget(self) -> None:
        self.built: set[str] = set()
        """The contents of the revisions at which something had to be built."""
        self.reuse: Reuse | None = None
        """For a search: builds then note what they execute, and serve for other revisions too."""
        # One answer holds for a whole run, also one that the cache would not keep.
        self._known: dict[tuple[str | None, Case, Task], Outcome] = {}
        self._seconds: dict[Path, float] = {}

    def start_search(self) -> None:
        self.reuse = self.reuse or Reuse(self._sources)

    @property
    def width(self) -> int:
        return self._builder().width

    def build(self, revision: Revision, cases: Iterable[Case], *, task: Task = "snapshot") -> dict[Case, Outcome]:
        """For `export`, each build also holds the config's network as source, and for `laws` their trials."""
        return self.build_all([(revision, cases)], task=task)[0]

    def build_all(self, wanted: Wanted, *, task: Task = "snapshot", reusing: bool = False) -> list[dict[Case, Outcome]]:
        """Several revisions, side by side. With `reusing`, a snapshot may come from another that gives the same."""
        listed = [(revision, list(dict.fromkeys(cases))) for revision, cases in wanted]
        missing = {
            (revision.content, case): revision
            for revision, cases in listed
            for case in cases
            if not self._recall(revision, case, task, reusing)
        }
        if missing:
            self._run([(revision, case) for (_, case), revision in missing.items()], task)
        return [{case: self._known[revision.content, case, task] for case in cases} for revision, cases in listed]

    def build_line(self, revisions: Sequence[Revision], cases: Sequence[Case]) -> None:
        """Every revision, oldest first. Idle cores take the next ones that are likely to need a build."""
        for index, revision in enumerate(revisions):
            needed = [case for case in cases if not self._recall(revision, case, "snapshot", True)]
            if not needed:
                continue
            wanted = [(revision, needed)]
            footprint = self.reuse.latest(needed[0]) if self.reuse else None
            ahead = revisions[index : index + _LOOK_AHEAD]
            for earlier, later in itertools.pairwise(ahead):
                if len(wanted) * len(needed) >= 4 * self.width:
                    break
                if not self.reuse or footprint is None or self.reuse.may_differ(earlier, later, footprint):
                    wanted.append((later, needed))
            self.build_all(wanted)
            # The next revision is to start from this one, and not from those ahead.
            for case in needed:
                self._recall(revision, case, "snapshot", False)

    def require(self, wanted: Wanted, *, task: Task = "snapshot") -> list[dict[Case, Build | Unfinished]]:
        """As `build_all`, for revisions that the job cannot do without."""
        results = []
        for (revision, _), outcomes in zip(wanted, self.build_all(wanted, task=task), strict=True):
            for outcome in outcomes.values():
                if isinstance(outcome, Untestable):
                    raise UntestableError(self._sources.title, revision.label, outcome.reason)
            results.append({case: item for case, item in outcomes.items() if not isinstance(item, Untestable)})
        return results

    def _key(self, revision: Revision, case: Case, task: Task, mark: str = "") -> str:
        return self._cache.key(self._sources.identity(revision) + mark, job(case, task), case.attempt)

    def _recall(self, revision: Revision, case: Case, task: Task, reusing: bool) -> bool:
        """Whether the outcome is known now, without a build."""
        outcome = self._known.get((revision.content, case, task))
        if outcome is None and revision.content is None:
            outcome = Untestable(f"it has no {self._sources.package}/ package")
        elif outcome is None:
            outcome = self._cache.get(self._key(revision, case, task))
            if outcome is None and reusing and self.reuse:
                # It has a key of its own, so that a golden is never written from one.
                key = self._key(revision, case, task, "reused")
                outcome = self._cache.get(key)
                if outcome is None and (outcome := self.reuse.find(revision, case)):
                    self._cache.put(key, outcome)
        if outcome is not None:
            self._note(revision, case, task, outcome)
        return outcome is not None

    def _note(self, revision: Revision, case: Case, task: Task, outcome: Outcome) -> None:
        self._known[revision.content, case, task] = outcome
        if isinstance(outcome, Build):
            self._seconds[case.config.path] = max(outcome.seconds, self._seconds.get(case.config.path, 0))
            if self.reuse and task == "snapshot":
                self.reuse.note(revision, case, outcome)

    def _run(self, missing: list[tuple[Revision, Case]], task: Task) -> None:
        def cost(item: tuple[Revision, Case]) -> tuple[float, int]:
            path = item[1].config.path
            return self._seconds.get(path, 0), path.stat().st_size if path.exists() else 0

        revisions = list(dict.fromkeys(revision for revision, _ in missing))
        traced = bool(self.reuse) and task == "snapshot" and len({case for _, case in missing}) <= _MOST_TRACED
        # The longest start first, so that none is left to run alone at the end.
        missing.sort(key=cost, reverse=True)
        self._progress.start(revisions, len(missing))
        self.built.update(revision.content or "" for revision in revisions)
        orders = [
            Order(
                self._sources.trees(revision),
                self._sources.package,
                {**job(case, task), "traced": traced and revision.kind == "commit" and not case.attempt},
            )
            for revision, case in missing
        ]
        for index, outcome in self._builder().run(orders):
            revision, case = missing[index]
            if isinstance(outcome, Build):
                self._cache.put(self._key(revision, case, task), outcome)
            self._note(revision, case, task, outcome)
            self._progress.advance()


def job(case: Case, task: Task) -> dict[str, Any]:
    config = case.config
    return {
        "config": str(config.path),
        "workdir": str(config.workdir or config.path.parent),
        "mode": case.mode,
        "overrides": case.overrides,
        "import_paths": [str(path) for path in config.import_paths],
        "epoch": config.epoch,
        "if_network": not config.asked_for,
        "if_mode": not case.asked_for,
        "values": bool(case.values),
        "task": task,
    }
