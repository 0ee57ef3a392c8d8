"""The `shapeguard_snapshot` fixture."""

import dataclasses
import hashlib
import re
from typing import Any

import pytest

from shapeguard.api import Case
from shapeguard.plugin.checker import Checker
from shapeguard.probe.loaders.netdict.export import Writer
from shapeguard.report import sentences as summary
from shapeguard.returnn.reducer.draft import Draft
from shapeguard.returnn.reducer.reduce import draft_config
from shapeguard.settings.options import Mode
from shapeguard.system.files import cache_folder

FOLDER = "__shapeguard__"


class Snapshots:
    def __init__(self, request: pytest.FixtureRequest, checker: Checker) -> None:
        self._request, self._checker = request, checker
        self._calls = 0

    def __call__(
        self,
        network: dict[str, Any],
        extern_data: dict[str, Any],
        *,
        mode: Mode = "train",
        values: bool = False,
        **config: Any,
    ) -> None:
        __tracebackhide__ = True
        writer = Writer()
        plain = writer.plain({**config, "extern_data": extern_data, "network": network})
        draft = Draft(plain, tuple(writer.definitions), None)
        for place, what in draft.opaque().items():
            where = "/".join(map(str, place))
            pytest.fail(f"{where} is {what}, which cannot go to another process. Use a config file.", pytrace=False)
        self._calls += 1
        name = self._name()
        file = dataclasses.replace(draft_config(draft.text(), cache_folder() / "drafts"), name=name, golden=name)
        (item,) = self._checker.compare([Case(file, mode, values=values)], self._request.path.parent / FOLDER)
        self._checker.check_finished(item)
        if item.status == "unbuildable":
            pytest.fail(plain.join(summary.exceptions_of(item)), pytrace=False)
        self._checker.judge(item)

    def _name(self) -> str:
        test = self._request.node.nodeid.partition("::")[2].replace("::", ".")
        # Parameters can hold anything, and some file systems do not tell cases apart.
        if not re.fullmatch(r"[a-z0-9_.]{1,80}", test):
            test = re.sub(r"[^A-Za-z0-9_.]+", "_", test)[:80] + hashlib.sha256(ascii(test).encode()).hexdigest()[:8]
        return f"{self._request.path.stem}/{test}" + f"-{self._calls}" * (self._calls > 1)
