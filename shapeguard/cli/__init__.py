"""The command line: it parses the flags, calls `Guard`, prints the result and exits with the result's code."""

import gc
import sys
from typing import Annotated, Any

import typer

from shapeguard.cli import flags
from shapeguard.cli.help import Command
from shapeguard.core.errors import Exit
from shapeguard.report import FORMATS
from shapeguard.settings.options import COMMANDS, Options
from shapeguard.system.streams import ignore_closed_pipes

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
cache = typer.Typer(help="Look at the cache, or empty it. SHAPEGUARD_CACHE moves it.", no_args_is_help=True)


def _add_command(name: str) -> None:
    def command(**texts: Any) -> None:
        # The rest of shapeguard is imported only now, so that `--help` is quick.
        from shapeguard.cli.running import run

        raise typer.Exit(run(name, texts))

    formats = [form for form, commands in FORMATS.items() if name in commands]
    declared = [COMMANDS[name], *([flags.DiffOutput] if name == "diff" else []), Options]
    flags.set_signature(command, declared, formats)
    app.command(
        name,
        cls=Command,
        help=COMMANDS[name].__doc__,
        short_help=str(COMMANDS[name].__doc__).partition(". ")[0].rstrip(".") + ".",
    )(command)


for _name in COMMANDS:
    _add_command(_name)
app.add_typer(cache, name="cache")


@cache.command()
def info() -> None:
    """Print where the cache is, and its size."""
    from shapeguard.api import Guard

    parts = Guard.cache_sizes()
    print(next(iter(parts)).parent)
    for folder, sizes in parts.items():
        print(f"  {folder.name:<9}{len(sizes):>8} files {sum(sizes) / 1e6:>9.1f} MB")


@cache.command()
def clear() -> None:
    """Delete all that shapeguard keeps in the cache."""
    from shapeguard.api import Guard

    print(f"Emptied {Guard.clear_cache()}")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print("shapeguard", metadata.version("shapeguard"))
        raise typer.Exit


@app.callback(epilog="To start, run `shapeguard init` beside your configs. Each command's --help has examples.")
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find silent changes in a model's layers, and the commit or release that made them."""


def main() -> None:
    ignore_closed_pipes()
    # A command makes many objects, such as syntax trees, and little garbage.
    gc.set_threshold(100_000)
    try:
        app(prog_name="shapeguard")
    except (Exception, SystemExit) as error:
        # Commands raise for bad usage, so an exit with that code is typer's refusal of the command line.
        if isinstance(error, SystemExit) and error.code != Exit.USAGE:
            raise
        from shapeguard.cli.running import report_failure

        sys.exit(report_failure(error, sys.argv[1:]))
