"""`pytest --shapeguard`: one test for each case. Collecting them builds nothing, and is the same in every worker."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from shapeguard.api import Case, Comparison, ShapeguardError
from shapeguard.plugin.checker import Checker
from shapeguard.report.plain import printable


class CorpusCollector(pytest.Collector):
    def __init__(self, *, checker: Checker, **options: Any) -> None:
        super().__init__(**options)
        self.checker = checker
        self._results: dict[tuple[str, str], Comparison] = {}
        self._tried: set[CaseItem] = set()

    def collect(self) -> Iterator["CaseItem"]:
        try:
            cases, gone = self.checker.guard.expected_cases()
        except ShapeguardError as error:
            raise self.CollectError(printable(str(error))) from None
        for case, others in cases.items():
            yield self._item(case.config.name, case.mode, [case, *others])
        for item in gone:
            self._results[item.config, item.mode] = item
            yield self._item(item.config, item.mode, [])

    def _item(self, config: str, mode: str, cases: list[Case]) -> "CaseItem":
        return CaseItem.from_parent(self, name=printable(f"{config}[{mode}]"), key=(config, mode), cases=cases)

    def result(self, item: "CaseItem") -> Comparison | None:
        if item.cases and item not in self._tried:
            # A lone process builds all selected cases at once, on all cores. A worker does not know which are its own.
            selected = [other for other in self.session.items if isinstance(other, CaseItem)]
            batch = [item] if hasattr(self.config, "workerinput") else selected
            cases = [case for other in batch for case in other.cases[: None if self.checker.updates else 1]]
            self._results.update(((found.config, found.mode), found) for found in self.checker.compare(cases))
            self._tried.update(batch)
        return self._results.get(item.key)


class CaseItem(pytest.Item):
    parent: CorpusCollector

    def __init__(self, *, key: tuple[str, str], cases: list[Case], **options: Any) -> None:
        super().__init__(**options)
        self.key, self.cases = key, cases

    def setup(self) -> None:
        """Build the case. pytest counts an exception from here as an error, and not as a failure."""
        found = self.parent.result(self)
        if found is None:
            pytest.skip("the file defines no network")
        if found.is_unfinished:
            self.parent.checker.fail_with_reason(found)
        self._found = found

    def runtest(self) -> None:
        self.parent.checker.check(self._found)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.cases[0].config.path if self.cases else self.path, 0, self.name
