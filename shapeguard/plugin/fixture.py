"""The `shapeguard_snapshot` fixture."""

import dataclasses
import hashlib
import re
from typing import Any

import pytest

from shapeguard.api import Case
from shapeguard.core.case import Mode
from shapeguard.plugin.checker import Checker
from shapeguard.probe.protocol.literals import LiteralWriter
from shapeguard.report import plain
from shapeguard.report import sentences as summary
from shapeguard.returnn.configtext import generated_config
from shapeguard.returnn.reducer.draft import Draft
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
        writer = LiteralWriter()
        values_of_config = writer.literal({**config, "extern_data": extern_data, "network": network})
        draft = Draft(values_of_config, tuple(writer.definitions), None)
        for place, what in draft.opaque().items():
            where = "/".join(map(str, place))
            pytest.fail(f"{where} is {what}, which cannot go to another process. Use a config file.", pytrace=False)
        self._calls += 1
        name = self._name()
        file = dataclasses.replace(generated_config(draft.text(), cache_folder() / "drafts"), name=name, golden=name)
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
