"""Runs one command and prints its result. Errors become messages and exit codes here, and nowhere else."""

import contextlib
import functools
import itertools
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shapeguard import report
from shapeguard.api import Guard
from shapeguard.cli import flags
from shapeguard.cli.progress import progress_display
from shapeguard.core.errors import Exit, ShapeguardError, UntestableError, UsageError
from shapeguard.core.fix import Fix
from shapeguard.core.results import Bisection, Builds, Check, Diff, Recording
from shapeguard.core.setup import Setup
from shapeguard.probe.protocol.messages import Build, Outcome
from shapeguard.report import folder, plain
from shapeguard.settings.options import COMMANDS, Options


def run(command: str, texts: dict[str, Any]) -> Exit:
    form, report_folder = str(texts["form"]), texts.get("report")
    if report_folder is not None:
        folder.write_failure(Path(report_folder), "The run was interrupted, or has not ended yet.", Exit.UNFINISHED)
    options, arguments = Options(**flags.parse(Options, texts)), flags.parse(COMMANDS[command], texts)
    if (command, form) == ("bisect", "markdown"):
        arguments["patches"] = True
    show = functools.partial(_show, command, form, report_folder, options.verbose)
    if texts.get("watch"):
        if texts.get("git_bisect"):
            raise UsageError("--watch never ends, and --git-bisect needs an exit code. Give one of them.")
        _watch(options, arguments, show)
    with progress_display(plain=options.verbose) as progress, Guard(options, progress) as guard:
        result = getattr(guard, command)(**arguments)
    show(result)
    return Exit(result.git_bisect_exit_code if texts.get("git_bisect") else result.exit_code)


def _watch(options: Options, arguments: dict[str, Any], show: Callable[[Diff], None]) -> None:
    # A guard's watch ends when the settings change.
    while True:
        # A bar would overwrite the results.
        with progress_display(plain=True) as progress, Guard(options, progress) as guard:
            for result in guard.watch(**arguments):
                if isinstance(result, ShapeguardError):
                    report_failure(result, sys.argv[1:])
                else:
                    show(result)


def _show(command: str, form: str, report_folder: str | None, verbose: bool, result: Any) -> None:
    print(report.render(form, command, result, verbose), flush=True)
    if report_folder is not None:
        folder.write(Path(report_folder), result)
    if isinstance(result, Bisection) and result.unwritten_log:
        _note(f"{result.unwritten_log} is not written, as no culprit is a commit.")
    for label, outcome in _outcomes(result) if verbose else ():
        if isinstance(outcome, Build) and outcome.traceback:
            _note(f"{label}:")
            print(plain.join(outcome.traceback.splitlines()), file=sys.stderr)


def _outcomes(result: object) -> list[tuple[str, Outcome | None]]:
    match result:
        case Bisection(ends=Diff(comparisons=comparisons)) | Diff(comparisons=comparisons):
            return [(item.label, side) for item in comparisons for side in (item.before, item.after)]
        case Setup(failed=failed, recording=recording):
            return _outcomes(failed or recording)
        case Fix(remaining=remaining):
            return [(item.label, item.after) for item in remaining]
        case Recording(builds=builds) | Check(builds=builds) | (Builds() as builds):
            return [(case.label, outcome) for case, outcome in builds.outcomes.items()]
    return []


def report_failure(error: BaseException, words: list[str]) -> Exit:
    """Say why the command line `words` failed, on stderr and in the reports of `diff`, and return the exit code."""
    code, message = Exit.UNFINISHED, f"could not finish: {error}. Check the path, its permissions and the free space."
    if isinstance(error, SystemExit):
        code, message = Exit.USAGE, "The command line is invalid. stderr has the details."
    elif isinstance(error, ShapeguardError):
        code, message = error.exit_code, str(error)
    elif not isinstance(error, OSError):
        traceback.print_exception(error)
        message = "this is a fault in shapeguard. Please report it with the traceback."
    if not isinstance(error, SystemExit):
        _note(f"error: {message}")
    # These flags are read again, as the command line may be one that typer has refused.
    report_folder, form = (_diff_flag(flag, words) for flag in ("--report", "--format"))
    if report_folder is not None:
        with contextlib.suppress(UsageError, OSError):
            folder.write_failure(Path(report_folder), message, code)
    if form and form in report.PRINT_FAILURES:
        print(report.render_failure(form, message, code), flush=True)
    if "--git-bisect" in words:
        return Exit.SKIP if isinstance(error, UntestableError) else Exit.ABORT
    return code


def _diff_flag(flag: str, words: list[str]) -> str | None:
    split = [part for word in words for part in (word.split("=", 1) if word.startswith(flag + "=") else [word])]
    values = [value for name, value in itertools.pairwise(split) if name == flag]
    return values[-1] if values and words[0] == "diff" else None


def _note(message: str) -> None:
    print(plain.join([f"shapeguard: {message}"]), file=sys.stderr)
