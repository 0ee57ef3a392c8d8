"""Configs and cases: plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from shapeguard.settings.options import Mode

BUILTIN = "builtin:"


@dataclass(frozen=True)
class Config:
    name: str
    """The path as given or found, or `builtin:NAME`."""
    path: Path
    """The absolute path of the file that RETURNN loads."""
    asked_for: bool = True
    """False for a file found in a folder, which is passed over if it is no network."""
    workdir: Path | None = None
    import_paths: tuple[Path, ...] = ()
    epoch: int | None = None
    golden: str | None = None
    """The name of its golden, for a config that is no file of the user's."""


@dataclass(frozen=True)
class Case:
    config: Config
    mode: Mode
    overrides: tuple[tuple[str, str], ...] = ()
    asked_for: bool = True
    """False for a default mode that the config may not have. The case is then passed over."""
    values: bool | None = None
    """Whether the network is run too. None, if nobody has said, is no."""
    attempt: int = 0
    """A case with another number is built anew, whatever the cache holds for this one."""

    @property
    def label(self) -> str:
        return f"{self.config.name} ({self.mode})"

    def insisted(self) -> "Case":
        """The same case, but never passed over."""
        return replace(self, asked_for=True, config=replace(self.config, asked_for=True))

    def overridden(self, overrides: Mapping[str, str]) -> "Case":
        return replace(self, overrides=tuple({**dict(self.overrides), **overrides}.items()))
