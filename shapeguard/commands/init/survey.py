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
from shapeguard.revisions.distributions import distribution_name
from shapeguard.revisions.git import Git
from shapeguard.revisions.repository import Repository
from shapeguard.settings import guess
from shapeguard.settings.options import Options
from shapeguard.system.files import absolute

# Nearly every model file imports these, whichever library its model is from.
_FOUNDATIONS = {"keras", "numpy", "tensorflow", "tf_keras", "torch", *sys.stdlib_module_names}
_IMPORT = re.compile(r"^\s*(?:from +(\w+)[\w.]* +import\b|import +(\w[\w., ]*))", re.MULTILINE)


class Survey:
    def __init__(self, session: Session, configs: Sequence[str | Path]) -> None:
        self._session, self._clones = session, list[Path]()
        self.corpus = list(map(corpus_name, configs)) or ([] if session.project.file else self._search())
        """The names for the settings. It is empty if these have their own."""
        self.cases = session.corpus(self.corpus).cases
        self.has_configs = not all(case.config.is_model_file for case in self.cases)

    def _search(self) -> list[str]:
        """Return the fewest files and folders that hold what is here. Clones of other repositories are left out."""
        found = self._session.corpus(["."])
        files = {Path(case.config.name) for case in found.cases}
        folders = {folder for file in (*files, *map(Path, found.left_out.no_network)) for folder in file.parents[:-1]}
        self._clones = sorted(folder for folder in folders if (folder / ".git").exists())
        files = {file for file in files if not any(map(file.is_relative_to, self._clones))}
        if not files:
            step = f"Name them as in `shapeguard init CONFIG...`, or give {BUILTIN} for the built-in corpus."
            raise UsageError(f"found no RETURNN config or model file in {Path.cwd()}. {step}")
        is_flat = any(file.parent == Path() for file in files)
        too_wide = {folder for clone in self._clones for folder in clone.parents} | (set() if is_flat else {Path()})
        return sorted(
            {str(next(item for item in (*file.parents[::-1], file) if item not in too_wide)) for file in files}
        )

    def completed_options(self) -> Options:
        """Return the user's options, with the repository, the package and the RETURNN to hold fixed."""
        options = self._session.given
        if not (options.repos or options.package):
            own = _clone(Path(), None)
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
    def libraries(self) -> list[str]:
        """The distributions that the files import, the most used first."""
        names = (name for name in self._imports if name not in _FOUNDATIONS)
        return [distribution_name(name, self._session.environment) for name in names]

    @cached_property
    def _imports(self) -> list[str]:
        """The top-level modules that the files import, also through modules beside them. The most used come first."""
        files = list(dict.fromkeys(case.config.path for case in self.cases if case.config.path.is_file()))
        own, counts = _clone(Path(), None), Counter[str]()
        # The list grows on the way.
        for file in files:
            for name in _imported(guess.read_text(file)):
                beside = [*file.parent.glob(f"{name}.py"), *sorted(file.parent.glob(f"{name}/**/*.py"))]
                if not beside or (own and own.package == name):
                    counts[name] += 1
                else:
                    files += (item for item in beside if item not in files)
        return [name for name, _ in counts.most_common()]

    def _returnn_clone(self) -> str | None:
        """Return the clone that a config's first line names, that is installed, or that lies nearby."""
        paths = dict.fromkeys(case.config.path for case in self.cases if case.config.path.is_file())
        shebangs = (re.match(r"#! *(\S+)/c?rnn\.py", guess.read_text(path)) for path in paths)
        installed = dict(self._session.environment.modules).get(RETURNN)
        places = [*(Path(match[1]) for match in shebangs if match), *([Path(installed).parent] if installed else [])]
        top = Path(Git(Path()).maybe("rev-parse", "--show-cdup") or "")
        places += [*self._clones, Path("..", RETURNN), top / ".." / RETURNN]
        clones = (place for place in dict.fromkeys(places) if os.path.exists(place / ".git") and _clone(place, RETURNN))
        return next(map(os.path.relpath, clones), None)

    def _newest_returnn(self) -> str:
        with contextlib.closing(Session(Options(python=self._session.given.python), self._session.progress)) as session:
            return session.resolver.resolve("pypi:latest").spec


def corpus_name(config: str | Path) -> str:
    """Return a CONFIG as the settings name it: relative, if it lies in the current folder."""
    name = str(config)
    return (
        os.path.relpath(absolute(name))
        if not name.startswith(BUILTIN) and absolute(name).is_relative_to(Path.cwd())
        else name
    )


def _clone(folder: Path, package: str | None) -> Repository | None:
    with contextlib.suppress(UsageError):
        clone = Repository(folder, package, is_named=folder != Path())
        return clone if clone.holds_package else None
    return None


def _imported(text: str) -> Iterator[str]:
    for source, names in _IMPORT.findall(re.sub(guess.COMMENT_OR_STRING, "", text, flags=re.DOTALL)):
        yield from [source] if source else re.findall(r"(?:^|,) *(\w+)", names)
