"""Finds the cases that the CONFIG arguments and the settings name."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from shapeguard.core.case import BUILTIN, Case, Config, Mode
from shapeguard.core.errors import UsageError
from shapeguard.core.loaders import LOADERS, install_command
from shapeguard.core.results import LeftOut
from shapeguard.probe.protocol.environment import Environment
from shapeguard.settings import given_files, guess
from shapeguard.settings.options import ConfigOptions, Options
from shapeguard.settings.project import ConfigSettings, Project
from shapeguard.system.files import absolute

SIZE_LIMIT = 32 << 20
MANIFEST = "manifest.json"
"""The file in a folder of goldens that gives their format. It is never taken for a config."""

SelectBuiltin = Callable[[str], Iterable[tuple[Config, Mode | None]]]


@dataclass
class Corpus:
    cases: list[Case] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)
    scopes: list[Path | str] = field(default_factory=list)
    """The folders and the parts of the built-in corpus that were taken whole."""
    other_shards: list[Case] = field(default_factory=list)
    is_preselected: bool = False
    """Whether a program has picked the cases from a corpus, so that none of them has to exist."""
    reports_orphans: bool = True
    """Whether this run is responsible for the goldens whose config is gone."""

    def shard(self, number: int, count: int) -> "Corpus":
        """Return every `count`th config by name. The first shard also reports the goldens without a config."""
        names = sorted({case.config.name for case in self.cases})
        if count > len(names):
            raise UsageError(f"--shard {number}/{count}: N must be at most {len(names)}, the number of configs.")
        own = set(names[number - 1 :: count])
        cases, others = ([case for case in self.cases if (case.config.name in own) == mine] for mine in (True, False))
        return replace(self, cases=cases, other_shards=others, reports_orphans=number == 1)

    def left_out_beside(self, kept: Iterable[Case]) -> LeftOut:
        """Return what is left out, once building has shown that only the `kept` cases exist."""
        names = {*self.left_out.no_network, *(case.config.name for case in self.cases)}
        return replace(self.left_out, no_network=sorted(names - {case.config.name for case in kept}))

    def no_network_error(self) -> UsageError:
        if self.left_out.no_framework and not self.cases:
            return UsageError(f"these configs need a library that is absent. Run: {self.left_out.install_command}")
        places = ", ".join(map(str, self.scopes))
        return UsageError(
            f"found no RETURNN network or model file in {places}. Name a file to learn why it is passed over."
        )


def discover(
    names: Sequence[str], project: Project, given: Options, builtin: SelectBuiltin, environments: Sequence[Environment]
) -> Corpus:
    """Return the corpus. It skips the built-in configs whose framework one of the environments lacks."""
    listed = [
        name if name.startswith(BUILTIN) else os.path.relpath(project.path(name)) for name in project.settings.corpus
    ]
    if given.values is False and (given.checkpoint or given.inputs):
        raise UsageError("--checkpoint and --inputs need the networks to be run. Leave out --no-values.")
    corpus = Corpus()
    cases: dict[Path | str, list[Case]] = {}
    for name in names or listed or [BUILTIN]:
        if name.startswith(BUILTIN):
            corpus.scopes.append(name)
            options = ConfigOptions(values=project.settings.values, step=project.settings.step).updated(given)
            for config, mode in builtin(name):
                loader = LOADERS[config.loaders[0]]
                if lacking := next((item for item in environments if not item.has(loader.framework)), None):
                    corpus.left_out.no_framework.append(config.name)
                    corpus.left_out.install_command = install_command(lacking.executable, loader.framework)
                else:
                    cases[config.name] = _cases(config, options, [mode] if mode else [], loader.default_modes)
            continue
        for config, text in _files(name, corpus):
            settings = project.for_config(config.path).updated(given)
            if not config.optional or (not settings.exclude and config.path not in cases):
                loaders, modes = guess.loaders_and_modes(config.path.suffix, text, settings.overrides)
                config = replace(config, loaders=loaders, main_mode=modes[0])
                if config.is_model_file:
                    prelude = "" if settings.import_paths else guess.prelude(text, config.path.parent)
                    config, settings = replace(config, prelude=prelude), replace(settings, values=True)
                cases[config.path] = _cases(_configured(config, settings, project), settings, [], modes)
    corpus.cases = [case for of_config in cases.values() for case in of_config]
    return corpus


def _cases(config: Config, options: ConfigOptions, own: Sequence[Mode], defaults: Iterable[Mode]) -> list[Case]:
    required = options.modes or own
    checkpoint, inputs = given_files.of(options)
    values = True if checkpoint or inputs else options.values
    cases = (
        Case(config, mode, (), not required, values, options.step, checkpoint, inputs)
        for mode in dict.fromkeys(required or defaults)
    )
    return [case.with_overrides(options.overrides) for case in cases]


def _configured(config: Config, settings: ConfigSettings, project: Project) -> Config:
    def folder(setting: str) -> Path:
        path = absolute(project.path(setting))
        if not path.is_dir():
            raise UsageError(f"the settings in {project.folder} name {setting}, which is not a folder. Correct them.")
        return path

    work = config.path.parent.parent / "work"
    in_job = work if config.path == _job_config(work.parent) and work.is_dir() else None
    return replace(
        config,
        workdir=folder(settings.workdir) if settings.workdir else in_job,
        import_paths=tuple(map(folder, settings.import_paths)),
        paths=tuple((theirs, str(folder(ours))) for theirs, ours in settings.paths.items()),
        epoch=settings.epoch,
    )


def _job_config(folder: Path) -> Path | None:
    """Return the config of a Sisyphus job's folder. Other jobs and copies of code that lie in it are not its own."""
    config = folder / "output" / "returnn.config"
    return config if config.is_file() and any((folder / name).exists() for name in ("work", "info")) else None


def _files(name: str, corpus: Corpus) -> Iterator[tuple[Config, str]]:
    """Yield the config that a name stands for, or those in its folder, each with its text."""
    name = str(_job_config(Path(name)) or name)
    path = absolute(name)
    if path.is_file():
        if path.stat().st_size > SIZE_LIMIT:
            raise UsageError(f"{name} is larger than {SIZE_LIMIT >> 20} MiB, the limit for a config. Check the path.")
        # A file that cannot be read costs only its own case, whose build then says why.
        yield Config(name, path), guess.read_text(path) if os.access(path, os.R_OK) else ""
        return
    if not path.is_dir():
        raise UsageError(f"{name}: no such config file or folder. Check the path.")
    corpus.scopes.append(path)
    for file in _walk(Path(name), set()):
        text = guess.read_text(file) if file.stat().st_size <= SIZE_LIMIT else ""
        if guess.looks_like_config(file.suffix, text):
            yield Config(str(file), absolute(file), optional=True), text
        else:
            corpus.left_out.no_network.append(str(file))


def _is_report(file: Path) -> bool:
    return file.name == "result.json" and file.with_name("report.html").exists()


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen or (folder / "pyvenv.cfg").exists():
        return
    seen.add(folder.resolve())
    if config := _job_config(folder):
        yield config
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name == MANIFEST or _is_report(entry):
            continue
        if entry.is_dir():
            yield from _walk(entry, seen)
        elif entry.suffix in guess.CONFIG_PATTERNS and entry.is_file():
            yield entry
