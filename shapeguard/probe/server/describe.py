"""Describes this interpreter without importing the framework, so that a warm cache answers quickly."""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import sys

from ..loaders import LIBRARIES


def main(*names: str) -> None:
    """`names` are packages whose folders are wanted."""
    packages = sorted(
        os.path.splitext(name)[0]
        for folder in sys.path
        if os.path.isdir(folder)
        for name in os.listdir(folder)
        if name.endswith((".dist-info", ".egg-info"))
    )
    specs = {name: importlib.util.find_spec(name) for name in names}
    description = {
        "python": platform.python_version(),
        "machine": platform.machine(),
        "path": sys.path,
        "packages": packages,
        "backends": [name for name, library in LIBRARIES.items() if importlib.util.find_spec(library)],
        "installed": {
            name: next(iter(spec.submodule_search_locations or ()), None) for name, spec in specs.items() if spec
        },
    }
    print(json.dumps(description))
