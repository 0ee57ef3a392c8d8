"""Describes this interpreter without importing a framework, so that a warm cache answers quickly."""

import importlib.util
import json
import os
import platform
import sys

from ..protocol.environment import Environment


def main(executable: str, *module_names: str) -> None:
    distributions = sorted(
        os.path.splitext(name)[0]
        for folder in sys.path
        if os.path.isdir(folder)
        for name in os.listdir(folder)
        if name.endswith((".dist-info", ".egg-info"))
    )
    specs = filter(None, map(importlib.util.find_spec, module_names))
    modules = tuple((spec.name, next(iter(spec.submodule_search_locations or ()), None)) for spec in specs)
    python, machine = platform.python_version(), platform.machine()
    print(json.dumps(Environment(executable, python, machine, tuple(sys.path), tuple(distributions), modules)))
