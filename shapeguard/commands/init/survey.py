"""Looks at the current folder for `init`: which files to guard, against which package, and where its clone is."""

import contextlib
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from shapeguard.commands.session import Session
from shapeguard.core.case import BUILTIN
from shapeguard.core.errors import UsageError
from shapeguard.core.revision import RETURNN
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions.distributions import distribution_name, installed_in
from shapeguard.revisions.environment import describe_environment
from shapeguard.revisions.git import Git
from shapeguard.revisions.repository import Repository
from shapeguard.settings import guess
from shapeguard.settings.options import Options
from shapeguard.system.files import absolute

# Nearly every model file imports these, whichever library its model is from.
_FOUNDATIONS = {"keras", "numpy", "tensorflow", "tf_keras", "torch", *sys.stdlib_module_names}
_HELPERS = {"einops", "h5py", "librosa", "opencv-python", "pandas", "pillow", "pyyaml", "scipy", "soundfile", "tqdm"}
_FRAMEWORK = re.compile(r"(?i)(tf.)?keras|tensorflow|torch")
_IMPORT = re.compile(r"^\s*(?:from +(\w+)[\w.]* +import\b(.*)|import +(\w[\w., ]*))", re.MULTILINE)


class Survey:
    def __init__(self, session: Session, configs: Sequence[str | Path]) -> None:
        self._session, self._clones = session, list[Path]()
        self.corpus = [] if session.project.file else list(map(str, configs)) or self._search()
        """The names for the settings. It is empty if these have their own."""
        self.cases = session.corpus(self.corpus).cases
        self.has_configs = not all(case.config.is_model_file for case in self.cases)

    def _files_here(self) -> set[Path]:
        """Return the configs and model files in and below the current folder, other than those of further clones."""
        found = self._session.corpus(["."])
        files = {Path(case.config.name) for case in found.cases}
        folders = {folder for file in (*files, *map(Path, found.left_out.no_network)) for folder in file.parents[:-1]}
        self._clones = sorted(folder for folder in folders if (folder / ".git").exists())
        return {file for file in files if not any(map(file.is_relative_to, self._clones))}

    def _search(self) -> list[str]:
        """Return the fewest files and folders that hold the configs and model files here."""
        if not (files := self._files_here()):
            raise UsageError(
                f"found no RETURNN config in {Path.cwd()}, and no model file, which defines get_model() and "
                f"get_inputs(). Name the files, or give {BUILTIN} for the built-in corpus."
            )
        is_flat = any(file.parent == Path() for file in files)
        too_wide = {folder for clone in self._clones for folder in clone.parents} | (set() if is_flat else {Path()})
        return sorted(
            {str(next(item for item in (*file.parents[::-1], file) if item not in too_wide)) for file in files}
        )

    def not_in_corpus(self) -> list[str]:
        """Return the files here that the corpus of the project's own settings lacks."""
        guarded = {case.config.path for case in self.cases}
        files = self._files_here() if self._session.project.file else ()
        return sorted(str(file) for file in files if absolute(file) not in guarded)

    def completed_options(self) -> Options:
        """Return the user's options, with the repository, the package and the RETURNN to hold fixed."""
        options = self._session.given
        if not (options.repos or options.package):
            own = self._current_clone
            if own and (own.package in self._imports or (own.package == RETURNN and self.has_configs)):
                options = replace(options, repo=os.path.relpath(own.top))
            elif self.has_configs:
                return options if options.returnn else replace(options, repo=self._returnn_clone())
            elif self.libraries:
                options = replace(options, package=self.libraries[0])
        tested = [options.package] if options.package else []
        tested += (clone.package for folder in options.repos if (clone := _clone(folder, options.package)))
        if self.has_configs and tested and RETURNN not in tested and not options.returnn:
            is_installed = self._session.environment.has(RETURNN)
            return replace(options, returnn=None if is_installed else self._returnn_clone() or self._newest_returnn())
        return options

    @cached_property
    def distributions(self) -> list[str]:
        """Those that the files import besides the framework, the most used first."""
        return [distribution_name(name, self._environment) for name in self._imports if name not in _FOUNDATIONS]

    @cached_property
    def libraries(self) -> list[str]:
        """Those of the `distributions` that a model may come from. An installed one then names a framework."""
        installed = installed_in(self._environment)
        return [
            name
            for name in self.distributions
            if name not in _HELPERS
            and (name not in installed or any(map(_FRAMEWORK.match, installed[name].requires or ())))
        ]

    @cached_property
    def _files(self) -> list[Path]:
        return list(dict.fromkeys(case.config.path for case in self.cases if case.config.path.is_file()))

    @cached_property
    def _current_clone(self) -> Repository | None:
        """The repository that the current folder lies in, if it holds a package."""
        return _clone(Path(), None)

    @cached_property
    def _environment(self) -> Environment:
        """The interpreter, asked for all that the files import."""
        return describe_environment(self._session.environment.executable, self._session.processes, self._imports)

    @cached_property
    def _imports(self) -> list[str]:
        """The top-level modules that the files import, also through the project's own. The most used come first."""
        files, own, counts = list(self._files), self._current_clone, Counter[str]()
        # The list grows on the way.
        for file in files:
            folders = [file.parent, *(folder for folder in file.parents[1:] if folder.is_relative_to(Path.cwd()))]
            for name in _imported(guess.read_text(file)):
                local = [item for folder in folders for end in (".py", "/**/*.py") for item in folder.glob(name + end)]
                if not local or (own and own.package == name):
                    counts[name] += 1
                else:
                    files += sorted(set(local) - set(files))
        return [name for name, _ in counts.most_common()]

    def _returnn_clone(self) -> str | None:
        """Return the clone that a config's first line names, that is installed, or that lies nearby."""
        shebangs = (re.match(r"#! *(\S+)/c?rnn\.py", guess.read_text(path)) for path in self._files)
        installed = dict(self._session.environment.modules).get(RETURNN)
        places = [*(Path(match[1]) for match in shebangs if match), *([Path(installed).parent] if installed else [])]
        places += [*self._clones, Path("..", RETURNN), repository_top(Path()).parent / RETURNN]
        clones = (place for place in dict.fromkeys(places) if os.path.exists(place / ".git") and _clone(place, RETURNN))
        return next(map(os.path.relpath, clones), None)

    def _newest_returnn(self) -> str:
        with contextlib.closing(Session(Options(python=self._session.given.python), self._session.progress)) as session:
            return session.resolver.resolve("pypi:latest").spec


def repository_top(folder: Path) -> Path:
    """Return the top of the git repository that a folder lies in, or else the folder itself."""
    return (folder / (Git(folder).maybe("rev-parse", "--show-cdup") or "")).resolve()


def _clone(folder: Path, package: str | None) -> Repository | None:
    with contextlib.suppress(UsageError):
        clone = Repository(folder, package, is_named=folder != Path())
        return clone if clone.holds_package else None
    return None


def _imported(text: str) -> Iterator[str]:
    """Yield the top-level module of each name that a file imports."""
    for source, names, modules in _IMPORT.findall(re.sub(guess.COMMENT_OR_STRING, "", text, flags=re.DOTALL)):
        yield from [source] * (names.count(",") + 1) if source else re.findall(r"(?:^|,) *(\w+)", modules)
