"""Reads the settings from `shapeguard.toml`, or from `[tool.shapeguard]` in `pyproject.toml`."""

import fnmatch
import os
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from shapeguard.core.errors import UsageError
from shapeguard.probe.protocol.messages import Law
from shapeguard.settings.options import ConfigOptions, Golden, OnlyImpact, Options, ProjectOptions, Strict

SETTINGS_FILE = "shapeguard.toml"
S = TypeVar("S", bound="ConfigSettings")


class Acceptance(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Violations that are known. All but the law and the reason are globs."""

    law: Law
    reason: Annotated[str, msgspec.Meta(pattern=r"\S")]
    layer: str = "*"
    layer_class: str = "*"
    config: str = "*"


@dataclass(frozen=True, kw_only=True)
class ConfigSettings(ConfigOptions):
    """What can be set for all configs, and for each config or glob."""

    import_paths: tuple[str, ...] = ()
    paths: dict[Annotated[str, msgspec.Meta(pattern="^/.")], str] = field(default_factory=dict)
    workdir: str | None = None
    exclude: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Settings(ConfigSettings, ProjectOptions):
    corpus: tuple[str, ...] = ()
    golden: Golden = None
    strict: Strict = None
    impact: OnlyImpact = None
    accept: tuple[Acceptance, ...] = ()
    configs: dict[str, Any] = field(default_factory=dict)
    """The `ConfigSettings` for each pattern."""


class Project(NamedTuple):
    """Settings, and the folder that their paths are relative to."""

    folder: Path
    settings: Settings
    file: Path | None = None

    @classmethod
    def find(cls, start: Path) -> "Project":
        """Return the nearest settings at or above `start`."""
        for folder in (start, *start.parents):
            for name in (SETTINGS_FILE, "pyproject.toml"):
                if settings := _read(folder / name):
                    return cls(folder, settings, folder / name)
        return cls(start, Settings())

    def path(self, setting: Path | str) -> Path:
        return self.folder / os.path.expanduser(setting)

    def complete(self, given: Options) -> Options:
        """Fill the options that were not given from the settings, and then from their defaults."""
        defaults: dict[str, Any] = {name: flag.default for name, flag in Options.flags().items() if flag.default}
        return Options(**defaults).updated(self.stated(given))

    def stated(self, given: Options) -> Options:
        """Return the options that the user has given, as flags or in the settings."""
        python, returnn = self.settings.python, self.settings.returnn
        # An interpreter's name without a slash is looked up on the PATH.
        python = self.path(python) if python and os.sep in str(python) else python
        if returnn and returnn != "installed" and not returnn.startswith("pypi:"):
            returnn = str(self.path(returnn))
        repos = list(map(self.path, self.settings.repos))
        settings = replace(self._with_files(self.settings), repo=repos or None, python=python, returnn=returnn)
        return Options().updated(settings).updated(given)

    def for_config(self, config: Path) -> ConfigSettings:
        """Return the general settings, updated by each pattern that matches the config or a folder above it."""
        name = os.path.relpath(config, self.folder)
        merged = ConfigSettings().updated(self.settings)
        for pattern, settings in self.settings.configs.items():
            pattern = os.path.relpath(self.path(pattern), self.folder)
            globs = {pattern, pattern.replace("**/", "")}
            if name == pattern or any(fnmatch.fnmatchcase(name, glob + end) for glob in globs for end in ("", "/*")):
                import_paths, paths = settings.import_paths + merged.import_paths, merged.paths | settings.paths
                merged = replace(merged.updated(settings), import_paths=import_paths, paths=paths)
        return self._with_files(merged)

    def _with_files(self, settings: S) -> S:
        """Return the settings with the paths of the checkpoint and the inputs made absolute."""
        checkpoint, inputs = (path and self.path(path) for path in (settings.checkpoint, settings.inputs))
        return replace(settings, checkpoint=checkpoint, inputs=inputs)


def _read(path: Path) -> Settings | None:
    if not path.is_file():
        return None
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        section = table.get("tool", {}).get("shapeguard", table if path.name == SETTINGS_FILE else None)
        if section is None:
            return None
        settings = _decode(Settings, section)
        if settings.impact and settings.values is None:
            settings = replace(settings, values=True)
        return replace(settings, configs={key: _decode(ConfigSettings, item) for key, item in settings.configs.items()})
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"{path}: {str(error).rstrip('.')}. docs/configs.md lists the settings.") from None


def _decode(settings_class: type[S], table: object) -> S:
    known = {"set" if item.name == "overrides" else item.name: item for item in fields(settings_class)}
    values = {}
    for key, value in msgspec.convert(table, dict[str, Any]).items():
        if key not in known:
            raise UsageError(f"there is no setting {key!r}")
        if flag := settings_class.flags().get(known[key].name):
            flag.check(value, key)
        try:
            values[known[key].name] = value if flag else msgspec.convert(value, known[key].type)
        except msgspec.ValidationError as error:
            raise UsageError(f"{key}: {error}") from None
    return settings_class(**values)
