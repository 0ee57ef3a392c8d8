"""Shows progress on stderr: a bar on a terminal, and plain lines elsewhere."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from shapeguard.core.revision import Revision
from shapeguard.report.plain import counted, listing
from shapeguard.runner.runner import Progress


@contextlib.contextmanager
def progress_display(plain: bool) -> Iterator[Progress]:
    if plain or not sys.stderr.isatty():
        yield _Lines()
        return
    import rich.console
    import rich.progress

    columns = (
        rich.progress.SpinnerColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        yield _Bar(display)


def _labels(revisions: Sequence[Revision]) -> str:
    return listing([revision.label for revision in revisions], 3)


class _Lines(Progress):
    def start(self, revisions: Sequence[Revision], cases: int) -> None:
        self._done, self._total = 0, cases
        print(f"building {counted(cases, 'case')} at {_labels(revisions)}", file=sys.stderr, flush=True)

    def advance(self) -> None:
        self._done += 1
        if self._done % 100 == 0:
            print(f"  {self._done} of {self._total}", file=sys.stderr, flush=True)


class _Bar(Progress):
    def __init__(self, display: Any) -> None:
        self._display = display
        self._task = display.add_task("", visible=False)

    def start(self, revisions: Sequence[Revision], cases: int) -> None:
        self._display.reset(self._task, total=cases, description=f"building at {_labels(revisions)}", visible=True)

    def advance(self) -> None:
        self._display.advance(self._task)
