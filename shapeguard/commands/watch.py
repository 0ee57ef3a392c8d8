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
from shapeguard.settings.project import Project

_SHORTEST_PAUSE = 0.2
# A pause is at least this many times as long as a look at the files.
_PAUSE_FACTOR = 3
# A config that writes a file which it also reads must not keep the runs going for ever.
_MOST_REPEATS = 3


def run(session: Session, arguments: DiffArguments) -> Iterator[Diff | ShapeguardError]:
    """Yield the result now and after each edit, until the settings change. A usage error of the first run is raised."""
    watched, repeats = list[str](), 0

    def state() -> tuple[object, dict[str, str]]:
        return _sources(session, arguments), session.runner.states_of(watched)

    for turn in itertools.count():
        sources, inputs = state()
        try:
            result: Diff | ShapeguardError = session.run(functools.partial(diff.run, session, arguments))
        except ShapeguardError as error:
            if not turn and isinstance(error, UsageError):
                raise
            result = error
        yield result
        # The inputs of earlier runs stay, since a build that does not finish names none.
        inputs |= session.runner.inputs_read()
        watched = list(inputs)
        now = session.runner.states_of(watched)
        edited = [key.partition(":")[2] for key in watched if now[key] != inputs[key]]
        repeats = repeats + 1 if edited and repeats < _MOST_REPEATS else 0
        if not repeats:
            if edited:
                session.progress.note(f"{edited[0]} changes during every run, so this result may be out of date")
            session.shrink_cache()
            session.progress.note("waiting for an edit; Ctrl-C ends")
            _wait_until(lambda: state() != (sources, now) or _has_other_settings(session))  # noqa: B023
        if _has_other_settings(session):
            return


def _has_other_settings(session: Session) -> bool:
    """Return whether the settings were edited."""
    try:
        return Project.find(Path.cwd()) != session.project
    except UsageError:
        return True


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
