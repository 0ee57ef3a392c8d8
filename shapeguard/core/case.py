"""Configs, and cases: a config in a mode."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from shapeguard.probe.protocol.inspection import Inspection, Scope
from shapeguard.probe.protocol.snapshot import FORMAT, GivenFiles, Seed

Mode = Literal["train", "eval", "search"]
MODES: tuple[Mode, ...] = get_args(Mode)
BUILTIN = "builtin:"
MODEL_FILE_LOADERS = "torch_file", "keras_file"
Seeds = tuple[tuple[str, Seed | None], ...]


def is_in_builtin_part(name: str, part: str) -> bool:
    """Return whether a name such as `builtin:layers/conv@sparse` is or lies in a part such as `builtin:layers`."""
    part = part.rstrip("/")
    return name == part or part == BUILTIN or name.startswith((part + "/", part + "@"))


@dataclass(frozen=True)
class Config:
    name: str
    """The path as given or found, or `builtin:NAME`."""
    path: Path
    """The absolute path of the file."""
    optional: bool = False
    """Whether it was found in a folder, and so is passed over if it defines no network."""
    loaders: tuple[str, ...] = ("netdict",)
    """The loaders that its text suggests, likeliest first. The probe corrects a wrong guess."""
    main_mode: Mode = "train"
    """The default mode that it most likely has."""
    workdir: Path | None = None
    import_paths: tuple[Path, ...] = ()
    paths: tuple[tuple[str, str], ...] = ()
    """Folders that the config names, each with the one to use in its place."""
    prelude: str = ""
    """For a model file, the imports that it starts with."""
    epoch: int | None = None
    golden: str | None = None
    """The name of its golden, for a config that shapeguard has generated."""
    draft: str | None = field(default=None, repr=False)
    """An edited text that is built in the place of the file's own."""
    since_format: int = 1
    """For a built-in config, the format of goldens that was current when it was added."""

    @property
    def is_model_file(self) -> bool:
        return self.loaders[0] in MODEL_FILE_LOADERS


class GivenFile(NamedTuple):
    """The user's checkpoint or inputs."""

    path: Path
    digest: str


@dataclass(frozen=True)
class Case:
    config: Config
    mode: Mode
    overrides: tuple[tuple[str, str], ...] = ()
    optional: bool = False
    """Whether the mode is a default one, so that the case is passed over if the config lacks it."""
    values: bool | None = None
    """Whether to run the network too. None means unset, and is treated as False."""
    step: int | None = None
    """The global training step. None stands for one past any warm-up."""
    checkpoint: GivenFile | None = None
    inputs: GivenFile | None = None
    format: int = FORMAT
    """A case that is compared with a golden is run in the way of that golden's format."""
    attempt: int = 0
    """Each attempt has a cache entry of its own, so a new number forces a new build."""
    up_to: tuple[str, ...] = ()
    seeds: Seeds = ()
    float64: bool = False
    scope: Scope | None = None
    inspection: Inspection | None = None
    """These five are for the further builds of a search or a comparison. `Job` describes them."""

    @property
    def label(self) -> str:
        return f"{self.config.name} ({self.mode})"

    @property
    def mode_with_epoch(self) -> str:
        return f"{self.mode} in epoch {self.config.epoch}" if self.config.epoch else self.mode

    @property
    def label_with_epoch(self) -> str:
        return f"{self.config.name} ({self.mode_with_epoch})"

    @property
    def given(self) -> GivenFiles | None:
        digests = [file and file.digest for file in (self.checkpoint, self.inputs)]
        return GivenFiles(*digests) if any(digests) else None

    def as_required(self) -> "Case":
        return replace(self, optional=False, config=replace(self.config, optional=False))

    def with_overrides(self, overrides: Mapping[str, object]) -> "Case":
        texts = {key: value if isinstance(value, str) else repr(value) for key, value in overrides.items()}
        return replace(self, overrides=tuple({**dict(self.overrides), **texts}.items())) if texts else self


def grouped_by_config(cases: list[Case]) -> list[Case]:
    rank = {config: index for index, config in enumerate(dict.fromkeys(case.config for case in cases))}
    return sorted(cases, key=lambda case: rank[case.config])
