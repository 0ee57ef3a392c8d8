import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from shapeguard.cases import Case
from shapeguard.errors import UntestableError
from shapeguard.processes import ProcessGroup
from shapeguard.runner.cache import Cache
from shapeguard.runner.client import Probe
from shapeguard.runner.environment import Environment, probe_variables
from shapeguard.runner.outcome import Build, Outcome, Unfinished, Untestable
from shapeguard.sources import Revision, Sources

Task = Literal["snapshot", "export", "laws"]


class Progress:
    """Hears of the work as it goes. This one stays silent."""

    def start(self, revision: Revision, cases: int) -> None:
        """Cases that the cache lacks are about to be built."""

    def advance(self) -> None:
        """One of them is done."""


class Runner:
    def __init__(
        self,
        sources: Sources,
        environment: Environment,
        processes: ProcessGroup,
        cache: Path,
        *,
        jobs: int,
        timeout: float,
        verbose: bool,
        progress: Progress,
    ) -> None:
        self.built: set[str] = set()
        """The contents of the revisions at which the cache did not answer."""
        self._sources = sources
        self._cache = Cache(cache / "builds", environment, probe_variables())
        self._request = {"parallel": jobs, "timeout": timeout}
        self._progress = progress
        self._probe = functools.cache(lambda: Probe(environment, processes, cache, verbose=verbose))
        # One answer holds for a whole run, also one that the cache would not keep.
        self._known: dict[tuple[str, Case, Task], Outcome] = {}

    def build(self, revision: Revision, cases: Iterable[Case], *, task: Task = "snapshot") -> dict[Case, Outcome]:
        """For `export`, each build also holds the config's network as source, and for `laws` their trials."""
        content = revision.content
        if content is None:
            return dict.fromkeys(cases, Untestable("it has no returnn/ package"))
        cases = list(dict.fromkeys(cases))
        missing = []
        for case in cases:
            if (content, case, task) not in self._known:
                key = self._cache.key(content, job(case, task), case.attempt)
                if cached := self._cache.get(key):
                    self._known[content, case, task] = cached
                else:
                    missing.append((case, key))
        if missing:
            self._progress.start(revision, len(missing))
            self.built.add(content)
            probe = self._probe()
            tree = str(self._sources.folder(revision))
            for index, outcome in probe.run([job(case, task) for case, _ in missing], tree=tree, **self._request):
                case, key = missing[index]
                if isinstance(outcome, Build):
                    self._cache.put(key, outcome)
                self._known[content, case, task] = outcome
                self._progress.advance()
        return {case: self._known[content, case, task] for case in cases}

    def forget(self) -> None:
        self._known.clear()
        self.built.clear()

    def require(
        self, revision: Revision, cases: Iterable[Case], *, task: Task = "snapshot"
    ) -> dict[Case, Build | Unfinished]:
        """As `build`, for a revision that the job cannot do without."""
        outcomes: dict[Case, Build | Unfinished] = {}
        for case, outcome in self.build(revision, cases, task=task).items():
            if isinstance(outcome, Untestable):
                raise UntestableError(
                    f"RETURNN cannot be imported at {revision.label}: {outcome.reason}. "
                    "Choose another revision, or an environment that suits it with --python; -v gives the traceback."
                )
            outcomes[case] = outcome
        return outcomes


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
        "if_searches": not case.asked_for,
        "values": bool(case.values),
        "task": task,
    }
