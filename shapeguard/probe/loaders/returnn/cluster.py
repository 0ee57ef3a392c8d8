"""Stands in for the cluster that a config was written for: its paths, its helper modules and its `cf` command."""

from __future__ import annotations

import contextlib
import os
import pathlib
import subprocess
import sys
import types
from typing import Any, Callable

from ...failure import ProbeError
from ...standins import is_users_code, used
from ...tracking import inputs
from . import source

_has_denied = _all_paths_exist = False


def assume_paths_exist() -> bool:
    """From now on, say that every path exists that the config asks about. Return whether any was denied so far."""
    global _all_paths_exist
    _all_paths_exist = _has_denied
    return _has_denied


def install() -> None:
    for name in ("exists", "isfile", "isdir"):
        setattr(os.path, name, _with_stand_in(getattr(os.path, name)))
    for name in ("exists", "is_file", "is_dir"):
        setattr(pathlib.Path, name, _with_stand_in(getattr(pathlib.Path, name)))
    _install_modules()
    usual = subprocess.Popen.__init__

    def start(self: Any, args: Any, *rest: Any, **options: Any) -> None:
        given = args
        # `cf PATH` copies a file to the node and prints the copy's path. A build needs no copy, even where `cf` exists.
        if isinstance(args, (list, tuple)) and len(args) == 2 and args[0] == "cf":
            used.add("cluster commands")
            args = ["printf", "%s\\n", args[1]]
        elif isinstance(args, str) and args.startswith("cf "):
            used.add("cluster commands")
            args = "echo" + args[2:]
        with inputs.unwatched() if args is not given else contextlib.nullcontext():
            usual(self, args, *rest, **options)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign]


def _with_stand_in(usual: Callable[..., bool]) -> Callable[..., bool]:
    def exists(path: Any, **options: Any) -> bool:
        global _has_denied
        if usual(path, **options):
            return True
        frame = sys._getframe(1)
        if not is_users_code(frame):
            return False
        # Where the config branches on the answer, a yes could alter the network.
        if not _all_paths_exist and frame.f_lineno not in source.guard_lines(frame.f_code.co_filename):
            _has_denied = True
            return False
        used.add("cluster paths")
        return True

    return exists


class _AbsentModule(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ProbeError(f"the config needs {name} from {self.__name__}, which is absent; copy the module there")


def _install_modules() -> None:
    """Let an absent helper module fail only when it is used. Most serve the scoring, which a build never reaches."""
    from returnn.util import basic

    if not hasattr(basic, "generic_import_module"):
        return
    usual = basic.generic_import_module

    def load(path: str) -> Any:
        if not os.path.isabs(path) or os.path.exists(path) or os.path.exists(path + ".py"):
            return usual(path)
        used.add("cluster modules")
        return _AbsentModule(path)

    basic.generic_import_module = load
