"""The command line: one thin module a command. Errors become exit codes here, and nowhere else."""

import io
import sys
import traceback
from typing import Annotated

import typer

from shapeguard.cli import bisect, cache, check, diff, fuzz, record, show, upgrade
from shapeguard.cli.shared import with_shared_options
from shapeguard.core.errors import Exit, ShapeguardError, UntestableError, UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (record.record, diff.diff, bisect.bisect, upgrade.upgrade, show.show, check.check, fuzz.fuzz):
    app.command()(with_shared_options(command))
app.add_typer(cache.app, name="cache")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print("shapeguard", metadata.version("shapeguard"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find silent changes in RETURNN's layers, and the commit that made them."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    under_git = "--git-bisect" in sys.argv
    code = _run(under_git)
    # `git bisect run` would take our 2 and 3 for "bad".
    sys.exit(Exit.ABORT if under_git and code in (Exit.USAGE, Exit.UNFINISHED) else code)


def _run(under_git: bool) -> int:
    try:
        app(prog_name="shapeguard")
    except SystemExit as done:
        return done.code if isinstance(done.code, int) else Exit.UNFINISHED
    except ShapeguardError as error:
        _note(f"error: {error}")
        if under_git and isinstance(error, UntestableError):
            return Exit.SKIP
        return Exit.USAGE if isinstance(error, UsageError) else Exit.UNFINISHED
    except OSError as error:
        _note(f"error: could not finish: {error}. Check the path, its permissions and the free space, and run again.")
    except Exception:
        # Python's own status would be 1, which means that something was found.
        traceback.print_exc()
        _note("error: this is a fault in shapeguard. Please report it with the lines above.")
    return Exit.UNFINISHED


def _note(message: str) -> None:
    from shapeguard.cli.running import note

    note(message)
