"""Runs a module of `server`: `python __main__.py MODULE[.FUNCTION] ARGUMENT...`. The host starts it by its path."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    if sys.version_info < (3, 8):  # noqa: UP036
        sys.exit("this interpreter is older than Python 3.8")
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    package = sys.modules["shapeguard_probe"] = types.ModuleType("shapeguard_probe")
    package.__path__ = [folder]
    module, _, function = sys.argv[1].partition(".")
    getattr(importlib.import_module("shapeguard_probe.server." + module), function or "main")(*sys.argv[2:])
