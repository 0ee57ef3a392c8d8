"""Shows progress on stderr: a bar on a terminal, and plain lines elsewhere."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from shapeguard.api import Progress
from shapeguard.report.plain import counted, listing, printable


@contextlib.contextmanager
def progress_display(plain: bool) -> Iterator[Progress]:
    if plain or not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import console, progress

    text = progress.TextColumn("{task.description}", markup=False)
    counts = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    columns, stderr = (progress.SpinnerColumn(), text, *counts), console.Console(stderr=True)
    with progress.Progress(*columns, console=stderr, transient=True, redirect_stdout=False) as display:
        yield _Bar(display)


class _Lines(Progress):
    def start(self, revisions: Sequence[str], cases: int) -> None:
        self._done, self._total = 0, cases
        print(f"building {counted(cases, 'case')} at {listing(revisions, 3)}", file=sys.stderr, flush=True)

    def advance(self) -> None:
        self._done += 1
        if self._done % 100 == 0:
            print(f"  {self._done} of {self._total}", file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)


class _Bar(Progress):
    def __init__(self, display: Any) -> None:
        self._display, self._task = display, display.add_task("", visible=False)

    def start(self, revisions: Sequence[str], cases: int) -> None:
        self._display.reset(self._task, total=cases, description=f"building at {listing(revisions, 3)}", visible=True)

    def advance(self) -> None:
        self._display.advance(self._task)

    def note(self, text: str) -> None:
        self._display.console.print(printable(text), markup=False, highlight=False, emoji=False)

    def confirm(self, question: str) -> bool:
        from rich import prompt, text

        self._display.stop()
        with contextlib.suppress(EOFError):
            asked = text.Text(printable(question))
            return sys.stdin.isatty() and prompt.Confirm.ask(asked, console=self._display.console, default=False)
        return False
