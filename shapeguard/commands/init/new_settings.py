"""Turns the flags of `init` into settings, and keeps them from replacing those that are there."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from shapeguard.commands.session import Session
from shapeguard.core.case import BUILTIN
from shapeguard.core.errors import UsageError
from shapeguard.settings.options import InitArguments, ProjectOptions
from shapeguard.system.files import absolute, check_writable


def as_settings(corpus: Sequence[str | Path], options: ProjectOptions, golden: Path | str | None) -> dict[str, Any]:
    """Return the settings that are given, as the file has them."""
    repos = list(map(str, options.repos))
    values: dict[str, Any] = {"corpus": list(map(_corpus_name, corpus))} | {
        name: getattr(options, name) for name in ProjectOptions.flags()
    }
    values |= {"repo": repos[0] if len(repos) == 1 else repos, "golden": golden, "modes": list(options.modes)}
    values["set"] = dict(values.pop("overrides"))
    given = {key: value for key, value in values.items() if value not in (None, [], {})}
    settings = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in given.items()}
    for key, value in settings.items():
        try:
            tomli_w.dumps({key: value}).encode()
        except UnicodeEncodeError:
            raise UsageError(
                f"{key} would be {value}, and TOML holds only UTF-8. Rename that file or folder."
            ) from None
    return settings


def _corpus_name(config: str | Path) -> str:
    """Return a CONFIG as a relative path, if it lies in the current folder."""
    name = str(config)
    is_here = not name.startswith(BUILTIN) and absolute(name).is_relative_to(Path.cwd())
    return os.path.relpath(absolute(name)) if is_here else name


def refuse_to_replace(file: Path, session: Session, arguments: InitArguments) -> None:
    """Raise unless the file can be created, or has the settings that the command line gives."""
    stated = session.project.settings
    if session.project.file:
        saved = as_settings(stated.corpus, stated, stated.golden)
        wanted = as_settings(arguments.configs, session.given, arguments.golden)
        if keys := ", ".join(key for key, value in wanted.items() if saved.get(key) != value):
            raise UsageError(f"{file} is there already, and init overwrites nothing. Set {keys} in that file.")
    elif os.path.lexists(file):
        raise UsageError(f"{file} is there, and is no file of settings. Move it away.")
    else:
        check_writable("init", file)
