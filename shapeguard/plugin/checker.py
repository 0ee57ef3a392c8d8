"""Turns the API's results into pytest's outcomes."""

import re
from functools import cached_property
from pathlib import Path

import pytest

from shapeguard.api import Case, Comparison, Guard, ShapeguardError
from shapeguard.report import plain
from shapeguard.report import sentences as summary
from shapeguard.report.formats import text
from shapeguard.settings.options import Options


class Checker:
    def __init__(self, config: pytest.Config) -> None:
        repo = config.getoption("--shapeguard-repo")
        self.options = Options(repo=Path(repo) if repo else None)
        self.updates: bool = config.getoption("--shapeguard-update")
        self._rev: str | None = config.getoption("--shapeguard-rev")
        self._config = config
        self._strict = False

    @cached_property
    def _guard(self) -> Guard:
        guard = Guard(self.options)
        self._config.add_cleanup(guard.close)
        return guard

    def compare(self, cases: list[Case], golden: Path | None = None) -> list[Comparison]:
        """With `--shapeguard-update`, the cases are recorded first. A file that is no network has no result."""
        try:
            if self.updates:
                self._guard.record(cases, rev=self._rev, golden=golden)
            result = self._guard.diff(cases, rev=self._rev, golden=golden)
        except ShapeguardError as error:
            said = re.sub(r"--(rev|repo) ", r"--shapeguard-\1=", str(error))
            raise pytest.fail.Exception(
                f"shapeguard could not finish: {plain.printable(said)}", pytrace=False
            ) from None
        self._strict = result.strict
        return result.comparisons

    def check_finished(self, item: Comparison) -> None:
        if item.is_unfinished:
            pytest.fail(plain.join(summary.exceptions_of(item)), pytrace=False)

    def judge(self, item: Comparison) -> None:
        __tracebackhide__ = True
        told = text.changes([(item.label, item.changes)], self._strict, 10)
        if item.status in ("changed", "new", "missing"):
            step = (
                "`shapeguard record --prune` removes it"
                if item.status == "missing"
                else "--shapeguard-update accepts this"
            )
            pytest.fail(
                plain.join(*told, summary.exceptions_of(item), [f"If this is intended, {step}."]), pytrace=False
            )
        if item.status != "same":
            pytest.skip(plain.join(summary.exceptions_of(item)))
