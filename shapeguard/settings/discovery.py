"""From the CONFIG arguments and the settings to a list of cases."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shapeguard.core.case import BUILTIN, Case, Config
from shapeguard.core.errors import UsageError
from shapeguard.core.loaders import LOADERS, install_command
from shapeguard.probe.protocol.environment import Environment
from shapeguard.returnn import corpus
from shapeguard.settings import guess
from shapeguard.settings.project import MANIFEST, ConfigSettings, Project
from shapeguard.system.files import absolute

SIZE_LIMIT = 32 << 20


@dataclass
class Corpus:
    cases: list[Case] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    """Files in folders whose text shows that they are no network."""
    scopes: list[Path | str] = field(default_factory=list)
    """The folders and the parts of the built-in corpus that were taken whole."""
    named: bool = True
    """False for cases that a program has picked from a corpus, of which none need exist."""
    skipped: list[str] = field(default_factory=list)
    """Built-in configs whose library is absent."""
    lacking: str = ""
    """The command that installs it."""
    elsewhere: list[Case] = field(default_factory=list)
    """The cases of the other shards."""
    tells_of_orphans: bool = True

    def shard(self, number: int, count: int) -> "Corpus":
        """The configs are dealt out in turn, by name. The first shard also has the goldens without a config."""
        names = sorted({case.config.name for case in self.cases})
        if not 1 <= number <= count or count > len(names):
            raise UsageError(
                f"--shard {number}/{count}: give I/N with 1 <= I <= N <= {len(names)}, the number of configs."
            )
        own = set(names[number - 1 :: count])
        cases, elsewhere = (
            [case for case in self.cases if (case.config.name in own) == mine] for mine in (True, False)
        )
        return dataclasses.replace(self, cases=cases, elsewhere=elsewhere, tells_of_orphans=number == 1)

    def remarks(self) -> list[str]:
        return [
            f"Skipped {len(self.skipped)} built-in configs, whose library is absent. To add them: {self.lacking}"
        ] * bool(self.skipped)

    def without(self, kept: Iterable[Case]) -> list[str]:
        """All files that are passed over, once building has left only the `kept` cases."""
        return sorted({*self.passed_over, *(case.config.name for case in self.cases)} - {c.config.name for c in kept})


def discover(
    names: Sequence[str], project: Project, flags: ConfigSettings, cache: Path, environment: Environment
) -> Corpus:
    if not names:
        names = [
            name if name.startswith(BUILTIN) else os.path.relpath(project.path(name))
            for name in project.settings.corpus
        ] or [BUILTIN]
    found = Corpus()
    configs: dict[Path | str, tuple[Config, ConfigSettings]] = {}
    for name in names:
        if name.startswith(BUILTIN):
            found.scopes.append(name)
            for config, mode in corpus.select(name, cache):
                framework = LOADERS[config.loaders[0]].framework
                if environment.has(framework):
                    settings = ConfigSettings(modes=[mode] if mode else None, values=project.settings.values)
                    configs[config.name] = config, settings.then(flags)
                else:
                    found.skipped.append(config.name)
                    found.lacking = install_command(environment.executable, framework)
            continue
        for config in _files(name, found):
            settings = project.for_config(config.path).then(flags)
            if not config.optional or (not settings.exclude and config.path not in configs):
                configs[config.path] = _configured(config, settings, project), settings
    for config, settings in configs.values():
        loaders, modes = guess.loaders_and_modes(guess.read_text(config.path), settings.set)
        config = dataclasses.replace(config, loaders=loaders, main_mode=modes[0])
        for mode in dict.fromkeys(settings.modes or modes):
            found.cases.append(Case(config, mode, (), not settings.modes, settings.values).with_overrides(settings.set))
    return found


def _configured(config: Config, settings: ConfigSettings, project: Project) -> Config:
    def folder(setting: str) -> Path:
        path = absolute(project.path(setting))
        if not path.is_dir():
            raise UsageError(f"the settings in {project.folder} name {setting}, which is no folder. Correct them.")
        return path

    return dataclasses.replace(
        config,
        workdir=folder(settings.workdir) if settings.workdir else None,
        import_paths=tuple(map(folder, settings.import_paths)),
        epoch=settings.epoch,
    )


def _files(name: str, found: Corpus) -> Iterator[Config]:
    path = absolute(name)
    if path.is_file():
        if path.stat().st_size > SIZE_LIMIT:
            raise UsageError(f"{name} is larger than {SIZE_LIMIT >> 20} MiB, the limit for a config. Check the path.")
        yield Config(name, path)
        return
    if not path.is_dir():
        raise UsageError(f"{name}: no such config file or folder. Check the path.")
    found.scopes.append(path)
    for file in _walk(Path(name), set()):
        if _may_be_network(file):
            yield Config(str(file), absolute(file), optional=True)
        else:
            found.passed_over.append(str(file))


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen or (folder / "pyvenv.cfg").exists():
        return
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name == MANIFEST:
            continue
        if entry.is_dir():
            yield from _walk(entry, seen)
        elif entry.suffix in guess.CONFIG_PATTERNS and entry.is_file():
            yield entry


def _may_be_network(path: Path) -> bool:
    if path.stat().st_size > SIZE_LIMIT:
        return False
    return guess.looks_like_config(path.suffix, guess.read_text(path))
