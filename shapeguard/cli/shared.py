"""The flags that the commands have in common."""

import enum
import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from shapeguard.core.errors import UsageError
from shapeguard.core.kinds import KINDS
from shapeguard.settings.options import DEFAULT_ATOL, DEFAULT_MEMORY, DEFAULT_RTOL, DEFAULT_TIMEOUT, Options

ModeChoice = enum.StrEnum("ModeChoice", ["train", "eval", "search"])
KindChoice = enum.StrEnum("KindChoice", list(KINDS))  # type: ignore[misc]
Format = enum.StrEnum("Format", ["text", "json"])
ReportFormat = enum.StrEnum("ReportFormat", ["text", "json", "markdown", "junit", "github", "html"])

Configs = Annotated[
    list[str] | None,
    Argument(
        metavar="[CONFIG]...",
        help="Config files, folders or builtin:PART. Default: the settings' corpus, else the built-in one.",
    ),
]
Rev = Annotated[
    str | None,
    Option(
        "--rev",
        metavar="REV",
        help="A git revision, a date, pypi:VERSION, worktree or installed. Default: worktree, else installed.",
    ),
]
Golden = Annotated[Path | None, Option(metavar="DIR", help="The folder of goldens. Default: golden.")]
Strict = Annotated[bool | None, Option("--strict/--no-strict", help="Count notices too.", show_default=False)]
OnlyLayer = Annotated[str | None, Option("--layer", metavar="NAME", help="Count only changes in this layer.")]
OnlyKind = Annotated[KindChoice | None, Option("--kind", help="Count only changes of this kind.")]
FormatOption = Annotated[Format, Option("--format", help="How to print the result.")]
ReportFormatOption = Annotated[ReportFormat, Option("--format", help="How to print the result.")]


def _shared(
    repo: Annotated[Path | None, Option(metavar="DIR", help="A clone of RETURNN. Default: the current one.")] = None,
    package: Annotated[
        str | None, Option(metavar="NAME", help="The revisions are this package's, not RETURNN's.")
    ] = None,
    returnn: Annotated[
        str | None, Option(metavar="REV", help="With --package: pypi:VERSION. Default: installed.")
    ] = None,
    python: Annotated[str | None, Option(metavar="PATH", help="The interpreter that builds networks.")] = None,
    mode: Annotated[
        list[ModeChoice] | None, Option(help="Repeatable. Default: train, and search if the network can search.")
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a config's value, as ++KEY VALUE does.")
    ] = None,
    epoch: Annotated[int | None, Option(min=1, metavar="N", help="This epoch's network, not the final one.")] = None,
    values: Annotated[
        bool | None,
        Option("--values/--no-values", help="Run the networks, for their numbers and lengths.", show_default=False),
    ] = None,
    rtol: Annotated[
        float | None, Option(min=0, max=1e6, metavar="X", help=f"Relative tolerance. Default: {DEFAULT_RTOL:g}.")
    ] = None,
    atol: Annotated[
        float | None, Option(min=0, max=1e6, metavar="X", help=f"Absolute tolerance. Default: {DEFAULT_ATOL:g}.")
    ] = None,
    jobs: Annotated[int | None, Option("--jobs", "-j", min=1, metavar="N", help="Cases at a time.")] = None,
    timeout: Annotated[
        float | None, Option(min=0.001, max=1e6, metavar="S", help=f"Seconds a case. Default: {DEFAULT_TIMEOUT:g}.")
    ] = None,
    memory: Annotated[
        float | None, Option(min=0.001, max=1e6, metavar="GIB", help=f"Memory a case. Default: {DEFAULT_MEMORY:g}.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Build on this dask cluster.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Take the Ith of N parts of the corpus.")] = None,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Shorten no list; show tracebacks and RETURNN's output.")
    ] = False,
) -> Options:
    part = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard or "")
    if shard is not None and not part:
        raise UsageError(f"--shard {shard}: write it as I/N, such as 1/4.")
    modes: Any = [choice.value for choice in mode or ()]
    return Options(
        repo=repo,
        package=package,
        returnn=returnn,
        memory=memory,
        scheduler=scheduler,
        shard=(int(part[1]), int(part[2])) if part else None,
        python=python,
        modes=modes,
        overrides=parse_overrides("--set", overrides),
        epoch=epoch,
        values=values,
        rtol=rtol,
        atol=atol,
        jobs=jobs,
        timeout=timeout,
        verbose=verbose,
    )


def with_shared_options(command: Callable[..., int]) -> Callable[..., None]:
    """Give a command the shared flags, which reach it as its first argument, and exit with what it returns."""
    shared = inspect.signature(_shared).parameters

    @functools.wraps(command)
    def run(**values: Any) -> None:
        options = _shared(**{name: values.pop(name) for name in shared})
        raise typer.Exit(command(options, **values))

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def plain(choice: enum.Enum | None) -> Any:
    return choice and choice.value


def parse_overrides(flag: str, pairs: list[str] | None) -> dict[str, str]:
    overrides = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not key.strip() or not equals:
            raise UsageError(f"{flag} {pair}: write it as KEY=VALUE.")
        overrides[key.strip()] = value
    return overrides
