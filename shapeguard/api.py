"""shapeguard from Python. docs/python.md lists what later releases keep."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from shapeguard.commands import bisect, cache, check, diff, fix, fuzz, init, pytest_cases, record, show, upgrade, watch
from shapeguard.commands.session import Session
from shapeguard.core.case import Case, Mode
from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, Culprit
from shapeguard.core.errors import ShapeguardError, UnfinishedError, UsageError
from shapeguard.core.fix import Fix
from shapeguard.core.results import Bisection, Builds, Check, Diff, Fuzzing, Recording, Upgrade
from shapeguard.core.setup import Setup
from shapeguard.runner.runner import Progress
from shapeguard.settings import options as declared
from shapeguard.settings.options import Options

__all__ = ["Bisection", "Builds", "Case", "Change", "Check", "Comparison", "Culprit", "Diff", "Fix", "Fuzzing"]
__all__ += ["Guard", "Options", "Progress", "Recording", "Setup", "ShapeguardError", "UnfinishedError", "Upgrade"]
__all__ += ["UsageError"]

P = ParamSpec("P")
Arguments = TypeVar("Arguments")
Result = TypeVar("Result")


def _command(
    declare: Callable[P, Arguments], run: Callable[[Session, Arguments], Result]
) -> Callable[Concatenate["Guard", P], Result]:
    """Make a method that takes a command's declared arguments, and runs the command with them."""

    def method(guard: "Guard", /, *args: P.args, **keywords: P.kwargs) -> Result:
        arguments = declare(*args, **keywords)
        return guard._session.run(lambda: run(guard._session, arguments))

    # The constructor's signature starts with `self`, as a method's does.
    functools.update_wrapper(method, vars(declare)["__init__"], assigned=())
    method.__doc__ = declare.__doc__
    return method


class Guard:
    """Runs commands with one set of options, and keeps the framework loaded between them. Use it in a `with` block.

    Each command is a method of its name, which takes the command's own flags as keywords.
    """

    def __init__(self, options: Options | None = None, progress: Progress | None = None) -> None:
        self._session = Session(options or Options(), progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    init = _command(declared.InitArguments, init.run)
    record = _command(declared.RecordArguments, record.run)
    diff = _command(declared.DiffArguments, diff.run)
    bisect = _command(declared.BisectArguments, bisect.run)
    upgrade = _command(declared.UpgradeArguments, upgrade.run)
    fix = _command(declared.FixArguments, fix.run)
    show = _command(declared.ShowArguments, show.run)
    check = _command(declared.CheckArguments, check.run)
    fuzz = _command(declared.FuzzArguments, fuzz.run)
    cache_sizes = staticmethod(cache.sizes)
    clear_cache = staticmethod(cache.clear)

    def watch(self, *args: Any, **keywords: Any) -> Iterator[Diff | ShapeguardError]:
        """Take the arguments of `diff`. Yield its result or error after each edit, until the settings change."""
        return watch.run(self._session, declared.DiffArguments(*args, **keywords))

    def expected_cases(self) -> tuple[dict[Case, list[Case]], list[Comparison]]:
        """List what `diff` would report on, without building. The pytest plugin makes a test of each."""
        return pytest_cases.expected_cases(self._session)

    def network_case(self, name: str, settings: dict[str, Any], mode: Mode, values: bool) -> Case:
        """Make a case for `record` and `diff` from a config's settings. The pytest fixture uses it."""
        return pytest_cases.network_case(self._session, name, settings, mode, values)

    def model_file_case(self, name: str, path: Path, mode: Mode) -> Case:
        """Make such a case from a model file."""
        return pytest_cases.model_file_case(self._session, name, path, mode)
