"""`diff --watch`: compares again whenever something has changed that the result depends on.

It polls. Notifications miss the edits that another machine makes on a shared disk.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from shapeguard.commands import diff
from shapeguard.commands.session import Session
from shapeguard.core.errors import ShapeguardError, UsageError
from shapeguard.core.results import Diff
from shapeguard.settings.options import DiffArguments

_SHORTEST_PAUSE = 0.2
# A pause is at least this many times as long as a look at the files.
_PAUSE_FACTOR = 3


def run(session: Session, arguments: DiffArguments) -> Iterator[Diff | ShapeguardError]:
    """Yield the result now, and again after each edit. Only a usage error of the first run is raised."""
    is_repeated = False
    for turn in itertools.count():
        before = _sources(session, arguments)
        try:
            result: Diff | ShapeguardError = session.run(functools.partial(diff.run, session, arguments))
        except ShapeguardError as error:
            if not turn and isinstance(error, UsageError):
                raise
            result = error
        yield result
        read = session.runner.inputs_read()
        now = functools.partial(session.runner.states_of, read)
        # A file may have been edited during the run, or by the run. The latter must not keep it going for ever.
        is_repeated = (states := now()) != read and not is_repeated
        if not is_repeated:
            session.progress.note("waiting for an edit; Ctrl-C ends")
            _wait_until(lambda: (_sources(session, arguments), now()) != (before, states))  # noqa: B023


def _sources(session: Session, arguments: DiffArguments) -> object:
    """Return the state of the revisions, the configs and the goldens, or why there is none."""
    try:
        names = [arguments.rev] if arguments.base is None else [arguments.rev, arguments.base]
        revisions = list(map(session.resolver.resolve, names))
        files = [case.config.path for case in session.corpus(arguments.configs, *revisions).cases]
        files += [Path(arguments.base_config)] if arguments.base_config else []
        files += session.goldens(arguments.golden).folder.rglob("*") if arguments.base is None else ()
        return [revision.identity for revision in revisions], {file: _stamp(file) for file in files}
    except (ShapeguardError, OSError) as error:
        return str(error)


def _stamp(file: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        return (status := file.stat()).st_mtime_ns, status.st_size
    return None


def _wait_until(condition: Callable[[], bool]) -> None:
    while True:
        started = time.monotonic()
        if condition():
            return
        time.sleep(max(_SHORTEST_PAUSE, _PAUSE_FACTOR * (time.monotonic() - started)))
