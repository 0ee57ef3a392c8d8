"""The options that all jobs share, and the resources that one run holds."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from shapeguard.core.case import Case
from shapeguard.core.change import Selection
from shapeguard.core.errors import UsageError
from shapeguard.core.kinds import Kind, Tolerance
from shapeguard.core.revision import RETURNN
from shapeguard.golden.folder import Goldens
from shapeguard.probe.protocol.messages import Limits
from shapeguard.revisions.environment import describe_environment
from shapeguard.revisions.kinds import Workspace
from shapeguard.revisions.repository import Repository
from shapeguard.revisions.resolver import Resolver
from shapeguard.revisions.trees import Trees
from shapeguard.runner import eviction
from shapeguard.runner.client import LocalBuilder
from shapeguard.runner.cluster import ClusterBuilder
from shapeguard.runner.runner import Builder, Progress, Runner
from shapeguard.settings.discovery import Corpus, discover
from shapeguard.settings.options import DEFAULT_MEMORY, DEFAULT_TIMEOUT, Options
from shapeguard.settings.project import ConfigSettings, Project
from shapeguard.system.files import cache_folder
from shapeguard.system.processes import ProcessGroup

Configs = Sequence[str | Path] | Sequence[Case]
"""As on the command line, or else cases that were discovered before."""


class Session:
    def __init__(self, options: Options, resources: contextlib.ExitStack, progress: Progress) -> None:
        processes = resources.enter_context(contextlib.closing(ProcessGroup()))
        self.options = options
        self._corpora: dict[tuple[str | Path | Case, ...], Corpus] = {}
        self.project = project = Project.find(Path.cwd())
        settings = project.settings
        self.cache = cache_folder()
        self.scratch = processes.scratch
        python = settings.python and (
            str(project.path(settings.python)) if os.sep in settings.python else settings.python
        )
        package = options.package or settings.package or RETURNN
        self.environment = describe_environment(options.python or python, processes, [RETURNN, package])
        repo = Path(options.repo) if options.repo else project.path(settings.repo) if settings.repo else None
        given = Repository(repo, package) if repo else None
        workspace = Workspace(package, self.environment, Trees(self.cache / "trees"), processes, given)
        self.resolver = Resolver(workspace, options.returnn or settings.returnn)
        self.limits = limits = Limits(
            options.jobs or settings.jobs or _cores(),
            options.timeout or settings.timeout or DEFAULT_TIMEOUT,
            options.memory or settings.memory or DEFAULT_MEMORY,
        )

        def builder() -> Builder:
            made: Builder
            if options.scheduler:
                made = ClusterBuilder(options.scheduler, self.cache, limits)
            else:
                made = LocalBuilder(processes, self.cache, limits, verbose=options.verbose)
            resources.callback(eviction.evict, self.cache, cache_limit)
            resources.callback(made.close)
            return made

        cache_limit = eviction.limit()
        self.runner = Runner(self.resolver.workspace, self.cache, builder, progress)

    @classmethod
    @contextlib.contextmanager
    def open(cls, options: Options, progress: Progress | None = None) -> Iterator["Session"]:
        with contextlib.ExitStack() as resources:
            yield cls(options, resources, progress or Progress())

    def forget(self) -> None:
        """Between two jobs, the user may edit configs."""
        self._corpora.clear()
        self.runner.forget()

    def corpus(self, configs: Configs) -> Corpus:
        if cases := [item for item in configs if isinstance(item, Case)]:
            return Corpus(cases, named=False)
        if tuple(configs) not in self._corpora:
            found, shard = self.discover(list(map(str, configs))), self.options.shard
            self._corpora[tuple(configs)] = found.shard(*shard) if shard else found
        return self._corpora[tuple(configs)]

    def discover(self, names: Sequence[str]) -> Corpus:
        options = self.options
        modes, overrides = list(options.modes) or None, dict(options.overrides)
        flags = ConfigSettings(modes=modes, set=overrides, epoch=options.epoch, values=options.values)
        return discover(names, self.project, flags, self.cache, self.environment)

    def selection(self, strict: bool | None = None, layer: str | None = None, kind: Kind | None = None) -> Selection:
        settings = self.project.settings
        # Whoever asks for `order` by name wants it counted, though it is a notice.
        strict = (settings.strict or kind == "order") if strict is None else strict
        given = {
            name: getattr(source, name)
            for source in (settings, self.options)
            for name in ("rtol", "atol")
            if getattr(source, name) is not None
        }
        for name, value in given.items():
            if not 0 <= value < math.inf:
                raise UsageError(f"{name} is {value}. Give a number that is 0 or more.")
        return Selection(strict, layer, kind, Tolerance(**given))

    def goldens(self, folder: Path | None) -> Goldens:
        return Goldens(folder or Path(os.path.relpath(self.project.path(self.project.settings.golden or "golden"))))


def no_network(corpus: Corpus) -> UsageError:
    if corpus.skipped and not corpus.cases:
        return UsageError(f"these configs need a library that is absent. Run: {corpus.lacking}")
    places = ", ".join(map(str, corpus.scopes))
    return UsageError(f"found no RETURNN network in {places}. Name a config file to learn why it is passed over.")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
