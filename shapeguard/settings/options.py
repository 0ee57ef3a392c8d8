"""The options that all jobs share. This module is light, so that `--help` is quick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shapeguard.core.case import Mode
from shapeguard.core.kinds import Tolerance

DEFAULT_RTOL, DEFAULT_ATOL = Tolerance()
DEFAULT_TIMEOUT = 600.0
DEFAULT_MEMORY = 16.0
DEFAULT_EXAMPLES = 300


@dataclass(frozen=True, kw_only=True)
class Options:
    """What is left out comes from the settings."""

    repo: Path | str | None = None
    package: str | None = None
    returnn: str | None = None
    python: str | None = None
    modes: Sequence[Mode] = ()
    overrides: Mapping[str, str] = field(default_factory=dict)
    epoch: int | None = None
    values: bool | None = None
    rtol: float | None = None
    atol: float | None = None
    jobs: int | None = None
    timeout: float | None = None
    memory: float | None = None
    scheduler: str | None = None
    shard: tuple[int, int] | None = None
    """The part of the corpus to take, counted from 1, and the number of parts."""
    verbose: bool = False

    def flags(self) -> list[str]:
        """Those that decide what is built, as on the command line."""
        words = [word for mode in self.modes for word in ("--mode", mode)]
        words += [f"--set={key}={value}" for key, value in self.overrides.items()]
        for name in ("repo", "package", "returnn", "python", "epoch", "rtol", "atol"):
            words += [f"--{name}", str(getattr(self, name))] * (getattr(self, name) is not None)
        return words + ["--values"] * bool(self.values)
