"""Holds what the commands of one `Guard` share: the options and settings, the revisions, and the runner."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from shapeguard.core.case import Case, grouped_by_config
from shapeguard.core.change import Selection
from shapeguard.core.comparison import is_built, is_passed_over
from shapeguard.core.errors import UsageError
from shapeguard.core.kinds import Kind, Tolerance
from shapeguard.core.loaders import LOADERS
from shapeguard.core.revision import RETURNN, Revision
from shapeguard.examine.examiner import Examiner
from shapeguard.golden.folder import Goldens
from shapeguard.probe.protocol.messages import Build, Limits, Outcome, Task, Unfinished
from shapeguard.returnn import corpus
from shapeguard.revisions import object_reader
from shapeguard.revisions.environment import describe_environment
from shapeguard.revisions.sources import Sources
from shapeguard.revisions.trees import Trees
from shapeguard.runner import eviction
from shapeguard.runner.cache import Inputs
from shapeguard.runner.client import LocalBuilder
from shapeguard.runner.cluster import ClusterBuilder
from shapeguard.runner.lacking import RevisionsGrew
from shapeguard.runner.runner import Builder, Progress, Runner
from shapeguard.settings.discovery import Corpus, discover
from shapeguard.settings.options import Configs, Options
from shapeguard.settings.project import Project
from shapeguard.system.files import cache_folder
from shapeguard.system.processes import ProcessGroup

T = TypeVar("T")
Outcomes = dict[Case, Build | Unfinished]


class Session:
    def __init__(self, given: Options, progress: Progress | None = None) -> None:
        self.given, self.project, self.cache = given, Project.find(Path.cwd()), cache_folder()
        self.drafts = self.cache / "drafts"
        self.options = options = self.project.complete(given)
        """The `given` options, completed from the settings and the defaults."""
        self.limits = Limits(int(options.jobs or _cores()), float(options.timeout or 0), float(options.memory or 0))
        self._cache_limit, self.progress = eviction.limit(), progress or Progress()
        self.sources = Sources(options.repos, options.package, options.returnn, is_flag=bool(given.returnn))
        self._open(options.python)

    def _open(self, python: Path | str | None) -> None:
        """Set up all that depends on the environment variables."""
        trees, self._variables = Trees(self.cache / "trees"), _variables()
        with contextlib.ExitStack() as resources:
            resources.callback(object_reader.end_processes)
            self.processes = resources.enter_context(contextlib.closing(ProcessGroup()))
            self.environment = describe_environment(python or None, self.processes, [RETURNN, *self.sources.clones])
            self.resolver = self.sources.resolver(self.environment, trees, self.processes, self.progress.note)
            self._resources = resources.pop_all()
        workspaces, reuses = self.resolver.workspaces, self.options.reuse is not False
        self.runner = Runner(
            workspaces, self.cache, self._start_builder, self.limits.jobs, self.progress, reuses=reuses
        )
        self.examiner = Examiner(self.runner, trees, self.cache)

    def close(self) -> None:
        self._resources.close()

    def shrink_cache(self) -> None:
        """Keep the cache within its limit."""
        eviction.evict(self.cache, self._cache_limit)

    def run(self, command: Callable[[], T]) -> T:
        """Run a command, and start it again whenever the package turns out to need more of its repository."""
        if _variables() != self._variables:
            self.close()
            self.sources.keep_repositories(self.resolver)
            self._open(self.environment.executable)
        while True:
            self.runner.forget()
            with contextlib.suppress(RevisionsGrew):
                return command()

    def _start_builder(self, inputs: Inputs) -> Builder:
        builder: Builder
        if self.options.scheduler:
            builder = ClusterBuilder(self.options.scheduler, self.cache, self.limits, inputs)
        else:
            builder = LocalBuilder(self.processes, self.cache, self.limits, inputs, verbose=self.options.verbose)
        self._resources.callback(self.shrink_cache)
        self._resources.callback(builder.close)
        return builder

    def corpus(self, configs: Configs, *revisions: Revision, sharded: bool = True) -> Corpus:
        """Return the cases to build at these revisions. `configs` are names, or cases that were found before."""
        if cases := [item for item in configs if isinstance(item, Case)]:
            found = Corpus(cases, is_preselected=True, reports_orphans=False)
        else:
            environments = [revision.environment for revision in revisions] or [self.environment]
            builtin = functools.partial(corpus.select, cache=self.cache)
            found = discover(list(map(str, configs)), self.project, self.given, builtin, environments)
            found = found.shard(*self.options.shard) if self.options.shard and sharded else found
        for revision in revisions if not all(case.config.is_model_file for case in found.cases) else ():
            if all(package.name != RETURNN for package in revision.packages):
                raise self.sources.without_returnn(revision)
        return found

    def build(
        self, revision: Revision, cases: list[Case], task: Task = "snapshot", *, reusing: bool = False
    ) -> Outcomes:
        """Build the cases, and any default modes that discovery has missed."""
        require = functools.partial(self.runner.require, task=task, reusing=reusing)
        (outcomes,) = require([(revision, cases)])
        complete = with_missed_modes(cases, outcomes.items())
        return require([(revision, complete)])[0] if len(complete) > len(outcomes) else outcomes

    def selection(
        self, strict: bool | None = None, layer: str | None = None, kind: Kind | None = None, impact: bool | None = None
    ) -> Selection:
        if strict is None:
            # Whoever asks for `order` by name wants it counted, though it is a notice.
            strict = self.project.settings.strict or kind == "order"
        if impact and self.given.values is False:
            raise UsageError("--impact needs the networks to be run. Leave out --no-values.")
        if impact is None:
            impact = self.project.settings.impact and self.given.values is not False
        return Selection(strict, layer, kind, Tolerance(self.options.rtol or 0, self.options.atol or 0), bool(impact))

    def refuse_given_files(self, command: str) -> None:
        if self.given.checkpoint or self.given.inputs:
            raise UsageError(f"{command} runs on seeded weights and inputs. Leave out --checkpoint and --inputs.")

    def goldens(self, folder: Path | str | None) -> Goldens:
        return Goldens(Path(folder or os.path.relpath(self.project.path(self.project.settings.golden or "golden"))))


def with_missed_modes(cases: list[Case], outcomes: Iterable[tuple[Case, Outcome]]) -> list[Case]:
    """Add the default modes of the loader that built a config, where its text had suggested another loader."""
    listed = {(case.config, case.mode) for case in cases}
    missed = {
        (case.config, mode): replace(case, mode=mode)
        for case, outcome in outcomes
        if case.optional and isinstance(outcome, Build) and outcome.loader
        for mode in LOADERS[outcome.loader].default_modes
        if (case.config, mode) not in listed
    }
    return grouped_by_config([*cases, *missed.values()])


def as_selected(corpus: Corpus, selection: Selection) -> Corpus:
    """Return the corpus with all its cases run, if their impact is asked for."""
    return replace(corpus, cases=[replace(case, values=True) for case in corpus.cases]) if selection.impact else corpus


def existing(outcomes: Outcomes) -> Outcomes:
    return {case: outcome for case, outcome in outcomes.items() if not is_passed_over(outcome)}


def refuse_misfits(outcomes: Iterable[tuple[Case, Outcome | None]]) -> None:
    """Raise if the user's checkpoint or inputs fit a config in no mode and on no side. On one side, it is a result."""
    reasons: dict[str, list[str | None]] = defaultdict(list)
    for case, outcome in outcomes:
        if isinstance(outcome, Build) and (outcome.misfit or is_built(outcome)):
            reasons[case.config.name].append(outcome.misfit)
    for name, found in reasons.items():
        if all(found):
            raise UsageError(f"{name}: {found[-1]}. Check --checkpoint and --inputs.")


def _variables() -> dict[str, str]:
    # pytest sets one anew for each test, and that is no reason to load the framework again.
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
