"""shapeguard from Python. docs/python.md lists what later releases keep."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from shapeguard.commands import bisect, diff, record
from shapeguard.commands import diff_bisect as nightly
from shapeguard.commands.bisect import Bisection
from shapeguard.commands.diff import Diff
from shapeguard.commands.record import Recording
from shapeguard.commands.session import Configs, Session
from shapeguard.core.case import Case
from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, Culprit
from shapeguard.core.errors import ShapeguardError, UnfinishedError, UsageError
from shapeguard.core.kinds import Kind
from shapeguard.runner.runner import Progress
from shapeguard.settings.options import Options

__all__ = [
    "Bisection",
    "Case",
    "Change",
    "Comparison",
    "Culprit",
    "Diff",
    "Guard",
    "Options",
    "Recording",
    "ShapeguardError",
    "UnfinishedError",
    "UsageError",
]


class Guard:
    """Runs jobs with one set of options, and keeps the framework loaded between them. Use it in a `with` block.

    Each method does what the command of its name does, and takes the command's flags as keywords.
    """

    def __init__(self, options: Options | None = None, progress: Progress | None = None) -> None:
        self._resources = contextlib.ExitStack()
        self._session = self._resources.enter_context(Session.open(options or Options(), progress))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def record(
        self, configs: Configs = (), *, rev: str | None = None, golden: Path | str | None = None, prune: bool = False
    ) -> Recording:
        return record.record(self._fresh(configs), configs, rev, _path(golden), prune=prune)

    def diff(
        self,
        configs: Configs = (),
        *,
        rev: str | None = None,
        golden: Path | str | None = None,
        base: str | None = None,
        base_overrides: Mapping[str, str] | None = None,
        strict: bool | None = None,
        layer: str | None = None,
        kind: Kind | None = None,
        bisect: bool = False,
    ) -> Diff:
        if base is not None and golden:
            raise UsageError("--base and --golden both name the old side. Give one of them.")
        if base is None and base_overrides:
            raise UsageError("--base-set applies to the revision that --base names. Add --base REV.")
        if bisect and base_overrides:
            raise UsageError("--bisect needs the same settings at every revision. Leave out --base-set.")
        session = self._fresh(configs)
        selection = session.selection(strict, layer, kind)
        revision = session.resolver.resolve(rev)
        if base is None:
            result = diff.against_goldens(session, configs, _path(golden), revision, selection)
        else:
            old = session.resolver.resolve(base)
            result = diff.against_revision(session, configs, old, revision, selection, base_overrides)
        return nightly.traced(session, result, selection) if bisect else result

    def bisect(
        self,
        good: str,
        bad: str,
        configs: Configs = (),
        *,
        strict: bool | None = None,
        layer: str | None = None,
        kind: Kind | None = None,
        scan: bool = False,
        first_parent: bool = False,
        reduce: Path | str | None = None,
        log: Path | str | None = None,
        patches: bool = False,
    ) -> Bisection:
        """With `patches`, the result has each culprit's hunks, as `--format markdown` shows them."""
        session = self._fresh(configs)
        selection = session.selection(strict, layer, kind)
        return bisect.bisect(
            session,
            configs,
            (good, bad),
            selection,
            first_parent=first_parent,
            scan=scan,
            reduce=_path(reduce),
            log=_path(log),
            patches=patches,
        )

    def _fresh(self, configs: Configs) -> Session:
        if isinstance(configs, str | Path):
            raise UsageError(f"configs is a list. Write [{str(configs)!r}].")
        self._session.forget()
        return self._session


def _path(path: Path | str | None) -> Path | None:
    return None if path is None else Path(path)
