"""Calls `Guard`, and turns its results and errors into pytest's outcomes."""

import contextlib
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pytest

from shapeguard.api import Case, Comparison, Guard, Options, ShapeguardError
from shapeguard.report import plain, sentences
from shapeguard.report.formats.text.causes import cause_blocks
from shapeguard.report.impact import impact_of


class Checker:
    def __init__(self, config: pytest.Config) -> None:
        self.updates: bool = config.getoption("--shapeguard-update")
        self._config, self._strict = config, False

    @cached_property
    def guard(self) -> Guard:
        repo, package = (self._config.getoption(f"--shapeguard-{name}") for name in ("repo", "package"))
        guard = Guard(Options(repo=repo, package=package))
        self._config.add_cleanup(guard.close)
        return guard

    @contextlib.contextmanager
    def failing_on_errors(self) -> Iterator[None]:
        try:
            yield
        except ShapeguardError as error:
            message = plain.printable(re.sub(r"--(rev|repo|package) ", r"--shapeguard-\1=", str(error)))
            raise pytest.fail.Exception(f"shapeguard could not finish: {message}", pytrace=False) from None

    def compare(self, cases: list[Case], golden: Path | None = None) -> list[Comparison]:
        """Compare cases with their goldens, after recording them if `--shapeguard-update` is given."""
        rev = self._config.getoption("--shapeguard-rev")
        with self.failing_on_errors():
            if self.updates:
                self.guard.record(cases, rev=rev, golden=golden, keep_built=True)
            result = self.guard.diff(cases, rev=rev, golden=golden)
        self._strict = result.selection.strict
        return result.comparisons

    def fail_with_reason(self, item: Comparison) -> None:
        pytest.fail(plain.join(sentences.not_compared(item)), pytrace=False)

    def check(self, item: Comparison) -> None:
        """Fail for a change or a mismatch with the goldens, and skip a case that was not compared."""
        __tracebackhide__ = True
        if item.status in ("changed", "new", "missing"):
            step = "--shapeguard-update accepts this"
            if item.status == "missing":
                step = "`shapeguard record --prune` removes it"
            elif item.stops_being_guarded:
                step = "run `shapeguard record`, or delete its golden. The case is then no longer guarded"
            blocks = (
                *cause_blocks([(item.label, item.changes)], self._strict, 10, {item.label: impact_of(item)}),
                sentences.not_compared(item),
            )
            pytest.fail(plain.join(*blocks, [f"If this is intended, {step}."]), pytrace=False)
        if item.status != "same":
            pytest.skip(plain.join(sentences.not_compared(item)))
