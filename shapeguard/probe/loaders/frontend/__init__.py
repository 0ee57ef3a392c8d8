"""The backend for `get_model`: modules of RETURNN's frontend or of plain PyTorch, watched while a step runs."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from ... import failure
from ... import loaders as backends
from ...standins import library_names
from ..netdict.standins import gpu
from ..returnn import compiler
from ..returnn.config import LoadedConfig

MODULES = ("tensor/*.py", "frontend/*.py", "torch/frontend/*.py", "util/basic.py")
"""The large ones that every case imports."""


def import_library() -> None:
    import torch

    torch.set_num_threads(1)
    library_names.install()
    gpu.install_for_torch()
    importlib.import_module(f"{__name__}.step")


def _has_frontend() -> bool:
    return (
        importlib.util.find_spec("returnn.frontend") is not None
        and importlib.util.find_spec("returnn.torch") is not None
    )


def import_returnn() -> None:
    if _has_frontend():
        for name in ("frontend", "torch.frontend"):
            importlib.import_module("returnn." + name)


class Case:
    def __init__(self, job: dict[str, Any], loaded: LoadedConfig, compiled: str) -> None:
        self._job, self._loaded, self._compiled = job, loaded, compiled
        self._session: Any = None

    def lacks_mode(self) -> bool:
        """Whether the mode is one that the config, as far as it has got, is not known to have.

        A config that has no step at all, or does not load, fails in the first of its default modes.
        """
        config, mode = self._loaded.config, self._job["mode"]
        having = [mode for mode, step in backends.STEPS.items() if config.has(step)]
        return mode not in (having or list(backends.default_modes(self._job["config"]))[:1])

    def layer_of(self, error: BaseException) -> str | None:
        return failure.innermost(error, self._session.module_of) if self._session else None

    def construct(self) -> None:
        """An exception from here is the config's."""
        from .step import Session

        job, config = self._job, self._loaded.config
        if not config.has("get_model"):
            if self._loaded.has_network():
                raise backends.Elsewhere("netdict")
            raise (failure.PassedOver if job["if_network"] else failure.Explained)("the config defines no get_model")
        backend = config.value("backend", None) or ("tensorflow" if config.bool("use_tensorflow", False) else "torch")
        if backend != "torch":
            raise failure.Explained(f"get_model is built on PyTorch only, not on {backend}; try --set backend=torch")
        step = backends.STEPS.get(job["mode"])
        if not step or not config.has(step):
            raise failure.Explained(f"the config has no {step}" if step else "get_model has no mode search; use eval")
        if not _has_frontend():
            raise failure.Explained("this revision has no frontend, which came in March 2023")
        from returnn.util.basic import BackendEngine

        compiler.install_for_frontend(self._compiled)
        BackendEngine.select_engine(engine=BackendEngine.Torch)
        self._session = Session(self._loaded, config.typed_value(step), job)
        self._session.run()

    def describe(self) -> dict[str, Any]:
        """Fields of the host's `Build`. An exception from here is ours."""
        return dict(self._session.describe())
