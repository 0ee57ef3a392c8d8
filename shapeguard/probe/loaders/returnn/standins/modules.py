"""Helper modules that a config loads by a cluster path. Most serve only the scoring, which a build never reaches."""

from __future__ import annotations

import os
import types
from typing import Any

from ....failure import Explained
from ....standins import used


class _Absent(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Explained(f"the config needs {name} from {self.__name__}, which is absent; copy the module there")


def install() -> None:
    from returnn.util import basic

    usual = basic.generic_import_module

    def load(path: str) -> Any:
        if not os.path.isabs(path) or os.path.exists(path) or os.path.exists(path + ".py"):
            return usual(path)
        used.add("cluster modules")
        return _Absent(path)

    basic.generic_import_module = load
