"""What a command needs once it runs. Commands import this and their jobs only then, so that `--help` is quick."""

import contextlib
import sys
from collections.abc import Iterable, Iterator

from shapeguard.api import Guard
from shapeguard.cli.progress import progress_display
from shapeguard.commands.session import Session
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.report.plain import join
from shapeguard.settings.options import Options


@contextlib.contextmanager
def open_session(options: Options) -> Iterator[Session]:
    with progress_display(plain=options.verbose) as progress, Session.open(options, progress) as session:
        yield session


@contextlib.contextmanager
def open_guard(options: Options) -> Iterator[Guard]:
    with progress_display(plain=options.verbose) as progress, Guard(options, progress) as guard:
        yield guard


def note(message: str) -> None:
    print(join([f"shapeguard: {message}"]), file=sys.stderr)


def print_tracebacks(outcomes: Iterable[tuple[str, Build | Unfinished | None]]) -> None:
    for label, outcome in outcomes:
        if isinstance(outcome, Build) and outcome.traceback:
            note(f"{label}:")
            print(join(outcome.traceback.splitlines()), file=sys.stderr)
