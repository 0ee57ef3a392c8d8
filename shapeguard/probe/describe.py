"""Describes this interpreter without importing the framework, so that a warm cache answers quickly."""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import sys


def main() -> None:
    packages = sorted(
        os.path.splitext(name)[0]
        for folder in sys.path
        if os.path.isdir(folder)
        for name in os.listdir(folder)
        if name.endswith((".dist-info", ".egg-info"))
    )
    returnn = importlib.util.find_spec("returnn")
    description = {
        "python": platform.python_version(),
        "machine": platform.machine(),
        "path": sys.path,
        "packages": packages,
        "has_tensorflow": importlib.util.find_spec("tensorflow") is not None,
        "returnn": os.path.dirname(returnn.origin) if returnn and returnn.origin else None,
    }
    print(json.dumps(description))
