"""Settings from `shapeguard.toml`, or from `[tool.shapeguard]` in `pyproject.toml`."""

import fnmatch
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from shapeguard.core.case import Mode
from shapeguard.core.errors import UsageError
from shapeguard.probe.protocol.messages import Law

MANIFEST = "manifest.json"


class Acceptance(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Violations that are known. All but the law and the reason are globs."""

    law: Law
    reason: Annotated[str, Meta(pattern=r"\S")]
    layer: str = "*"
    layer_class: str = "*"
    config: str = "*"


class ConfigSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """What can be set for all configs, and for each config or glob."""

    modes: Annotated[list[Mode], Meta(min_length=1)] | None = None
    set: dict[str, Any] = {}
    import_paths: list[str] = []
    workdir: str | None = None
    epoch: Annotated[int, Meta(ge=1)] | None = None
    values: bool | None = None
    exclude: bool | None = None

    def then(self, later: "ConfigSettings") -> "ConfigSettings":
        return ConfigSettings(
            modes=later.modes or self.modes,
            set={**self.set, **later.set},
            import_paths=[*later.import_paths, *self.import_paths],
            workdir=later.workdir or self.workdir,
            epoch=later.epoch or self.epoch,
            values=self.values if later.values is None else later.values,
            exclude=self.exclude if later.exclude is None else later.exclude,
        )


class Settings(ConfigSettings, frozen=True, forbid_unknown_fields=True, kw_only=True):
    corpus: list[str] = []
    golden: str | None = None
    repo: str | None = None
    package: str | None = None
    returnn: str | None = None
    python: str | None = None
    jobs: Annotated[int, Meta(ge=1)] | None = None
    timeout: Annotated[float, Meta(gt=0)] | None = None
    memory: Annotated[float, Meta(gt=0)] | None = None
    strict: bool = False
    rtol: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    atol: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    accept: list[Acceptance] = []
    configs: dict[str, ConfigSettings] = {}


class Project(Struct, frozen=True):
    """Settings, and the folder that their paths are relative to."""

    folder: Path
    settings: Settings

    @classmethod
    def find(cls, start: Path) -> Self:
        """The nearest settings at or above `start`."""
        for folder in (start, *start.parents):
            for name in ("shapeguard.toml", "pyproject.toml"):
                settings = _read(folder / name)
                if settings is not None:
                    return cls(folder, settings)
        return cls(start, Settings())

    def path(self, setting: str) -> Path:
        return self.folder / os.path.expanduser(setting)

    def for_config(self, config: Path) -> ConfigSettings:
        """The general settings, and then those of each pattern that matches the config or a folder above it."""
        name = os.path.relpath(config, self.folder)
        merged = ConfigSettings().then(self.settings)
        for pattern, settings in self.settings.configs.items():
            pattern = os.path.relpath(self.path(pattern), self.folder)
            globs = {pattern, pattern.replace("**/", "")}
            if name == pattern or any(fnmatch.fnmatchcase(name, glob + end) for glob in globs for end in ("", "/*")):
                merged = merged.then(settings)
        return merged


def _read(path: Path) -> Settings | None:
    if not path.is_file():
        return None
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        section = table.get("tool", {}).get("shapeguard", table if path.name == "shapeguard.toml" else None)
        return None if section is None else msgspec.convert(section, Settings)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: {error}. Correct the settings; docs/configs.md lists them.") from None
