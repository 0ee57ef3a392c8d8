"""The `shapeguard_snapshot` fixture."""

import hashlib
import os
import re
from typing import Any

import pytest

from shapeguard.core.case import Mode
from shapeguard.core.errors import UsageError
from shapeguard.plugin.checker import Checker

FOLDER = "__shapeguard__"


class Snapshots:
    def __init__(self, request: pytest.FixtureRequest, checker: Checker) -> None:
        self._request, self._checker = request, checker
        self._calls = 0

    def __call__(
        self,
        network: dict[str, Any] | str | os.PathLike[str],
        extern_data: dict[str, Any] | None = None,
        *,
        mode: Mode = "train",
        values: bool = False,
        **config: Any,
    ) -> None:
        __tracebackhide__ = True
        self._calls += 1
        checker, folder = self._checker, self._request.path.parent
        with checker.failing_on_errors():
            if isinstance(network, str | os.PathLike):
                case = checker.guard.model_file_case(self._name(), folder / network, mode).with_overrides(config)
            elif extern_data is None:
                raise UsageError("a network needs its extern_data. Give that as the second argument.")
            else:
                settings = {**config, "extern_data": extern_data, "network": network}
                case = checker.guard.network_case(self._name(), settings, mode, values)
        (item,) = checker.compare([case], folder / FOLDER)
        if item.is_unfinished or item.status == "unbuildable":
            checker.fail_with_reason(item)
        checker.check(item)

    def _name(self) -> str:
        test = self._request.node.nodeid.partition("::")[2].replace("::", ".")
        # Parameters can hold anything, and some file systems do not tell cases apart.
        if not re.fullmatch(r"[a-z0-9_.]{1,80}", test):
            test = re.sub(r"[^A-Za-z0-9_.]+", "_", test)[:80] + hashlib.sha256(ascii(test).encode()).hexdigest()[:8]
        return f"{self._request.path.stem}/{test}" + (f"-{self._calls}" if self._calls > 1 else "")
