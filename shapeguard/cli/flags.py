"""Turns the declared options into typer's parameters, and the texts that typer finds back into values."""

import dataclasses
import enum
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any

import typer

from shapeguard.settings.flags import Declared, Flag
from shapeguard.settings.rules import PATH, SWITCH


@dataclass(frozen=True)
class DiffOutput(Declared):
    """The flags of `diff` that only the command line has."""

    report: Annotated[
        str | None, Flag("--report DIR", PATH, "Write report.html, summary.md, junit.xml and result.json here.")
    ] = None
    git_bisect: Annotated[bool, Flag("--git-bisect", SWITCH, "Use the exit codes of `git bisect run`.")] = False
    watch: Annotated[bool, Flag("--watch", SWITCH, "Compare again after each edit, until Ctrl-C.")] = False


def set_signature(command: Callable[..., None], declared: list[type[Declared]], formats: list[str]) -> None:
    """Give a command a parameter for each declared option, and `form` for `--format`. Typer reads its signature."""
    parameters = [
        _parameter(item.name, options.flags()[item.name], item.default)
        for options in declared
        for item in fields(options)
        if item.name in options.flags()
    ]
    text = f"How to print the result: {', '.join(formats)}. Default: text."
    choice = typer.Option(
        "text", "--format", metavar="FORMAT", help=text, show_default=False, autocompletion=_completer(formats)
    )
    format_type = enum.StrEnum("Format", formats)  # type: ignore[misc]
    parameters.append(inspect.Parameter("form", inspect.Parameter.KEYWORD_ONLY, default=choice, annotation=format_type))
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def _parameter(name: str, flag: Flag, default: object) -> inspect.Parameter:
    text, metavar = f"{flag.help} Default: {flag.default}." if flag.default else flag.help, flag.usage.split()[-1]
    annotation: object = list[str] | None if flag.rule.repeatable else str | None
    complete = _completer(flag.rule.suggestions)
    if not flag.names:
        info = typer.Argument(
            ... if default is dataclasses.MISSING else None, metavar=metavar, help=text, autocompletion=complete
        )
    elif flag.rule is SWITCH:
        # A switch that the settings can turn on needs a flag that turns it off.
        first = f"{flag.names[0]}/--no-{name}" if default is None else flag.names[0]
        info, annotation = typer.Option(default, first, *flag.names[1:], help=text, show_default=False), bool | None
    else:
        info = typer.Option(None, *flag.names, metavar=metavar, help=text, autocompletion=complete)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=info, annotation=annotation)


def _completer(words: Sequence[str]) -> Callable[[], list[str]] | None:
    """Without one, shells complete the names of files."""
    return (lambda: list(words)) if words else None


def parse(options: type[Declared], texts: dict[str, Any]) -> dict[str, Any]:
    """Return the values of those of the options that the command line gives."""
    return {
        name: flag.parse(texts[name]) for name, flag in options.flags().items() if texts.get(name) not in (None, [])
    }
