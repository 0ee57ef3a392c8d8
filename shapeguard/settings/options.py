"""The options that all commands share, and the arguments of each command. It imports little, for a quick `--help`."""

import os
import shlex
import string
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

from shapeguard.core.case import MODES, Case, Mode
from shapeguard.core.kinds import KINDS, Kind, Tolerance
from shapeguard.settings import rules
from shapeguard.settings.flags import Declared, Flag
from shapeguard.settings.rules import COUNT, NOT_NEGATIVE, OVERRIDES, PATH, POSITIVE, SHARD, SWITCH, TEXT, list_of

DEFAULT_EXAMPLES = 300
_PLAIN = string.ascii_letters + string.digits + "./-_="
_MODES = "train, eval or search; repeatable. Default: those that the config has."
_REPO = "A clone of RETURNN or of another package. Several move together, by date. Default: the current one."
_PACKAGE = "The distribution or package whose revisions vary. Default: the one in --repo, else returnn."
_REUSE = "Keep the snapshot of a case that uses none of the edited code. Default: on."
_RETURNN = "The RETURNN to hold fixed: DIR, DIR@COMMIT, pypi:VERSION or installed."


@dataclass(frozen=True, kw_only=True)
class ConfigOptions(Declared):
    """The options that the settings can give for single configs."""

    modes: Annotated[Sequence[Mode], Flag("--mode MODE", list_of(rules.one_of(MODES)), _MODES)] = ()
    overrides: Annotated[
        Mapping[str, object], Flag("--set KEY=VALUE", OVERRIDES, "Override a config's value, as ++KEY VALUE does.")
    ] = field(default_factory=dict)
    epoch: Annotated[int | None, Flag("--epoch N", COUNT, "This epoch's network, not the final one.")] = None
    step: Annotated[int | None, Flag("--step N", rules.NATURAL, "The global training step. Default: 1000000.")] = None
    values: Annotated[bool | None, Flag("--values", SWITCH, "Run the whole step, and compare its numbers.")] = None
    checkpoint: Annotated[
        Path | str | None,
        Flag("--checkpoint FILE", PATH, "Run on these weights, not on seeded ones. Implies --values."),
    ] = None
    inputs: Annotated[Path | str | None, Flag("--inputs FILE", PATH, "Run on this .npz batch. Implies --values.")] = (
        None
    )

    def updated(self, other: "ConfigOptions") -> Self:
        """Return these options with those that `other` sets in their place."""
        given = {name: value for name, value in vars(other).items() if value is not None and name in vars(self)}
        given["modes"] = other.modes or self.modes
        return replace(self, **{**given, "overrides": {**self.overrides, **(other.overrides or {})}})


@dataclass(frozen=True, kw_only=True)
class ResultOptions(ConfigOptions):
    """All options that can affect a result. A command that repeats a run needs them."""

    repo: Annotated[Path | str | Sequence[Path | str] | None, Flag("--repo DIR", rules.PATHS, _REPO)] = None
    package: Annotated[str | None, Flag("--package NAME", TEXT, _PACKAGE)] = None
    returnn: Annotated[str | None, Flag("--returnn REV", TEXT, _RETURNN)] = None
    python: Annotated[Path | str | None, Flag("--python PATH", PATH, "The interpreter that builds networks.")] = None
    rtol: Annotated[float | None, Flag("--rtol X", NOT_NEGATIVE, "Relative tolerance.", Tolerance().rtol)] = None
    atol: Annotated[float | None, Flag("--atol X", NOT_NEGATIVE, "Absolute tolerance.", Tolerance().atol)] = None

    @property
    def repos(self) -> list[Path]:
        given = [self.repo] if isinstance(self.repo, str | os.PathLike) else self.repo or ()
        return [Path(folder) for folder in given if folder]


@dataclass(frozen=True, kw_only=True)
class ProjectOptions(ResultOptions):
    """All options that the settings can give."""

    jobs: Annotated[int | None, Flag("--jobs -j N", COUNT, "Cases at a time. Default: the number of cores.")] = None
    timeout: Annotated[float | None, Flag("--timeout S", POSITIVE, "Time limit for one case.", 600)] = None
    memory: Annotated[float | None, Flag("--memory GIB", POSITIVE, "Memory limit for one case.", 16)] = None
    reuse: Annotated[bool | None, Flag("--reuse", SWITCH, _REUSE)] = None


@dataclass(frozen=True, kw_only=True)
class Options(ProjectOptions):
    """The options that all commands share. What is left out comes from the settings."""

    scheduler: Annotated[str | None, Flag("--scheduler ADDRESS", TEXT, "Build on this dask cluster.")] = None
    shard: Annotated[tuple[int, int] | None, Flag("--shard I/N", SHARD, "Take part I of N of the corpus.")] = None
    verbose: Annotated[bool, Flag("--verbose -v", SWITCH, "Shorten no list; show tracebacks and all output.")] = False


_CONFIGS = "Configs, model files, folders or builtin:PART. Default: the settings' corpus, else the built-in one."
_REVISION = "A git revision, a date, pypi:VERSION, env:PYTHON, req:FILE, worktree or installed."
_CONFIG = rules.Rule("a path", lambda value: isinstance(value, str | os.PathLike | Case))

Configs = Annotated[Sequence[str | Path | Case], Flag("[CONFIG]...", list_of(_CONFIG), _CONFIGS)]
Rev = Annotated[str | None, Flag("--rev REV", rules.REVISION, f"{_REVISION} Default: worktree, else installed.")]
Good = Annotated[str, Flag("GOOD", rules.REVISION, f"The older end. {_REVISION}")]
Bad = Annotated[str, Flag("BAD", rules.REVISION, "The newer end.")]
Golden = Annotated[Path | str | None, Flag("--golden DIR", PATH, "The folder of goldens. Default: golden.")]
Strict = Annotated[bool | None, Flag("--strict", SWITCH, "Also count axis order and the identity of static dims.")]
OnlyImpact = Annotated[
    bool | None,
    Flag("--impact", SWITCH, "Count only a case whose checkpoint, inference or training differs. Implies --values."),
]
OnlyLayer = Annotated[str | None, Flag("--layer NAME", TEXT, "Count only changes in this layer.")]
OnlyKind = Annotated[
    Kind | None, Flag("--kind KIND", rules.one_of(KINDS), f"Count only changes of this kind: {', '.join(KINDS)}.")
]


@dataclass(frozen=True)
class InitArguments(Declared):
    """Write shapeguard.toml for the configs or model files here, and record their goldens. It overwrites nothing."""

    configs: Annotated[
        Sequence[str | Path], Flag("[CONFIG]...", list_of(PATH), "What to guard. Default: all in the current folder.")
    ] = ()
    _: KW_ONLY
    rev: Annotated[
        str | None,
        Flag("--rev REV", rules.REVISION, "The one that you train with. Default: worktree, installed or pypi:latest."),
    ] = None
    golden: Golden = None
    workflow: Annotated[
        bool | None,
        Flag("--workflow", SWITCH, "Write the file for a nightly run on GitHub. Default: ask on a terminal."),
    ] = None


@dataclass(frozen=True)
class RecordArguments(Declared):
    """Build every case at one revision, and write its golden."""

    configs: Configs = ()
    _: KW_ONLY
    rev: Rev = None
    golden: Golden = None
    prune: Annotated[bool, Flag("--prune", SWITCH, "Remove the goldens whose config is gone.")] = False
    keep_built: Annotated[bool, Flag("--keep-built", SWITCH, "Keep the golden of a case that now fails.")] = False


@dataclass(frozen=True)
class DiffArguments(Declared):
    """Compare a revision with the goldens, or with another revision."""

    configs: Configs = ()
    _: KW_ONLY
    base: Annotated[str | None, Flag("--base REV", rules.REVISION, "Compare with this revision, not with goldens.")] = (
        None
    )
    base_overrides: Annotated[
        Mapping[str, object] | None, Flag("--base-set KEY=VALUE", OVERRIDES, "As --set, for --base alone.")
    ] = None
    base_config: Annotated[
        Path | str | None,
        Flag("--base-config FILE", PATH, "The old side builds this config. --base defaults to --rev."),
    ] = None
    rev: Rev = None
    golden: Golden = None
    strict: Strict = None
    layer: OnlyLayer = None
    kind: OnlyKind = None
    impact: OnlyImpact = None
    bisect: Annotated[bool, Flag("--bisect", SWITCH, "Find the commit that made each change.")] = False


@dataclass(frozen=True)
class BisectArguments(Declared):
    """Find the commit or release that made each change between two revisions."""

    good: Good
    bad: Bad
    configs: Configs = ()
    _: KW_ONLY
    strict: Strict = None
    layer: OnlyLayer = None
    kind: OnlyKind = None
    impact: OnlyImpact = None
    scan: Annotated[bool, Flag("--scan", SWITCH, "Look at every revision, to find changes that were undone.")] = False
    first_parent: Annotated[bool, Flag("--first-parent", SWITCH, "Blame merges, not commits on branches.")] = False
    reduce: Annotated[Path | str | None, Flag("--reduce FILE", PATH, "Write a small config with the change.")] = None
    log: Annotated[Path | str | None, Flag("--log FILE", PATH, "Write a log for `git bisect replay`.")] = None
    patches: bool = False
    """Whether to add a bug report for each culprit, as `--format markdown` shows it."""


@dataclass(frozen=True)
class UpgradeArguments(Declared):
    """Show what each later behavior_version does to a config."""

    configs: Configs = ()
    _: KW_ONLY
    rev: Rev = None
    strict: Strict = None
    impact: OnlyImpact = None


@dataclass(frozen=True)
class FixArguments(Declared):
    """Edit a config so that it keeps its model on a new revision or behavior_version, and verify the edit."""

    config: Annotated[str | Path, Flag("CONFIG", PATH, "A RETURNN config.")]
    _: KW_ONLY
    base: Annotated[
        str | None, Flag("--base REV", rules.REVISION, "The revision whose model to keep. Default: --rev.")
    ] = None
    rev: Rev = None
    behavior_version: Annotated[
        int | str | None, Flag("--behavior-version N", rules.VERSION, "Also raise behavior_version to N, or to latest.")
    ] = None
    out: Annotated[
        Path | str | None,
        Flag("--out FILE", PATH, "Write the config here, which may be in place. Default: print a diff."),
    ] = None


_ONE_OR_MORE = rules.Rule("a path", lambda value: _CONFIG.accepts(value) or list_of(_CONFIG).accepts(value))


@dataclass(frozen=True)
class ShowArguments(Declared):
    """Print a config's layers as a table, or draw them."""

    config: Annotated[
        str | Path | Sequence[str | Path], Flag("CONFIG", _ONE_OR_MORE, "A config, a model file or builtin:PART.")
    ]
    _: KW_ONLY
    rev: Rev = None


@dataclass(frozen=True)
class CheckArguments(Declared):
    """Test every layer for laws, such as not depending on the order of its axes."""

    configs: Configs = ()
    _: KW_ONLY
    rev: Rev = None


@dataclass(frozen=True)
class FuzzArguments(Declared):
    """Generate small networks, and write a minimal config for each change between two revisions."""

    good: Good
    bad: Bad
    _: KW_ONLY
    seed: Annotated[int, Flag("--seed N", rules.INTEGER, "The same seed gives the same networks.")] = 0
    examples: Annotated[
        int | None, Flag("--examples N", COUNT, f"Networks to try. Default: {DEFAULT_EXAMPLES}, without --time.")
    ] = None
    time: Annotated[float | None, Flag("--time S", POSITIVE, "Seconds to search.")] = None
    layer_class: Annotated[
        Sequence[str], Flag("--layer-class CLASS", list_of(TEXT), "The last layer; repeatable.")
    ] = ()
    out: Annotated[Path | str, Flag("--out DIR", PATH, "The folder for the configs. Default: fuzz.")] = "fuzz"
    strict: Strict = None


COMMANDS: dict[str, type[Declared]] = {
    "init": InitArguments,
    "record": RecordArguments,
    "diff": DiffArguments,
    "bisect": BisectArguments,
    "upgrade": UpgradeArguments,
    "fix": FixArguments,
    "show": ShowArguments,
    "check": CheckArguments,
    "fuzz": FuzzArguments,
}


def command_line(arguments: Declared, options: Options) -> str:
    """Write the shell command that runs a command with these arguments and gives the same result."""
    name = next(name for name, kind in COMMANDS.items() if isinstance(arguments, kind))
    words = ["shapeguard", name, *arguments.words(arguments.flags()), *options.words(ResultOptions.flags())]
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """Quote a word for a shell. Reports escape what is not printable, so that is written as bash and zsh read it."""
    if word.isprintable():
        return shlex.quote(word)
    parts = (chr(byte) if chr(byte) in _PLAIN else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(parts)}'"
