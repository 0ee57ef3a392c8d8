"""The options that all jobs share, and the resources that one run holds."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shapeguard.cases import Case
from shapeguard.compare import Kind, Selection, Tolerance
from shapeguard.discovery import Corpus, discover
from shapeguard.errors import UsageError
from shapeguard.files import cache_folder
from shapeguard.golden import Goldens
from shapeguard.processes import ProcessGroup
from shapeguard.runner import Environment, Progress, Runner
from shapeguard.settings import ConfigSettings, Mode, Project
from shapeguard.sources import Sources

DEFAULT_TIMEOUT = 600.0
Configs = Sequence[str | Path] | Sequence[Case]
"""As on the command line, or else cases that were discovered before."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """What is left out comes from the settings."""

    repo: Path | None = None
    python: str | None = None
    modes: Sequence[Mode] = ()
    overrides: Mapping[str, str] = field(default_factory=dict)
    epoch: int | None = None
    values: bool | None = None
    rtol: float | None = None
    atol: float | None = None
    jobs: int | None = None
    timeout: float | None = None
    verbose: bool = False

    def flags(self) -> list[str]:
        """Those that decide what is built, as on the command line."""
        words = [word for mode in self.modes for word in ("--mode", mode)]
        words += [f"--set={key}={value}" for key, value in self.overrides.items()]
        for name in ("repo", "python", "epoch"):
            words += [f"--{name}", str(getattr(self, name))] * bool(getattr(self, name))
        return words + ["--values"] * bool(self.values)


class Session:
    def __init__(self, options: Options, processes: ProcessGroup, progress: Progress) -> None:
        self.options = options
        self._corpora: dict[tuple[str | Path | Case, ...], Corpus] = {}
        self.project = project = Project.find(Path.cwd())
        settings = project.settings
        self.cache = cache_folder()
        self.scratch = processes.scratch
        python = settings.python and (
            str(project.path(settings.python)) if os.sep in settings.python else settings.python
        )
        self.environment = Environment.of(options.python or python, processes)
        repo = options.repo or (project.path(settings.repo) if settings.repo else None)
        installed = Path(self.environment.returnn) if self.environment.returnn else None
        self.sources = Sources(repo, installed, self.cache, processes)
        self.runner = Runner(
            self.sources,
            self.environment,
            processes,
            self.cache,
            jobs=options.jobs or settings.jobs or _cores(),
            timeout=options.timeout or settings.timeout or DEFAULT_TIMEOUT,
            verbose=options.verbose,
            progress=progress,
        )

    @classmethod
    @contextlib.contextmanager
    def open(cls, options: Options, progress: Progress | None = None) -> Iterator["Session"]:
        with contextlib.closing(ProcessGroup()) as processes:
            yield cls(options, processes, progress or Progress())

    def forget(self) -> None:
        """Between two jobs, the user may edit configs."""
        self._corpora.clear()
        self.runner.forget()

    def corpus(self, configs: Configs) -> Corpus:
        if cases := [item for item in configs if isinstance(item, Case)]:
            return Corpus(cases, named=False)
        options = self.options
        flags = ConfigSettings(
            modes=list(options.modes) or None, set=dict(options.overrides), epoch=options.epoch, values=options.values
        )
        if tuple(configs) not in self._corpora:
            self._corpora[tuple(configs)] = discover(list(map(str, configs)), self.project, flags, self.cache)
        return self._corpora[tuple(configs)]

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
    places = ", ".join(map(str, corpus.scopes))
    return UsageError(f"found no RETURNN network in {places}. Name a config file to learn why it is passed over.")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
