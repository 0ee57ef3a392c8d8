"""Describes this interpreter without importing a framework, so that a warm cache answers quickly."""

import contextlib
import hashlib
import importlib.util
import json
import os
import platform
import sys

from ..protocol.environment import Environment


def main(executable: str, *module_names: str) -> None:
    listings = {folder: sorted(os.listdir(folder)) for folder in sys.path if os.path.isdir(folder)}
    distributions, installation = [], hashlib.sha256()
    for folder, names in listings.items():
        if os.path.basename(folder) in ("site-packages", "dist-packages"):
            installation.update(os.fsencode("/".join(name for name in names if name != "__pycache__")))
        for name in names:
            if name.endswith((".dist-info", ".egg-info")):
                distributions.append(os.path.splitext(name)[0])
                with contextlib.suppress(OSError), open(os.path.join(folder, name, "RECORD"), "rb") as record:
                    installation.update(record.read())
    specs = filter(None, map(importlib.util.find_spec, module_names))
    modules = tuple((spec.name, next(iter(spec.submodule_search_locations or ()), None)) for spec in specs)
    python, machine, installed = platform.python_version(), platform.machine(), tuple(sorted(distributions))
    print(
        json.dumps(
            Environment(executable, python, machine, tuple(sys.path), installed, modules, installation.hexdigest())
        )
    )
