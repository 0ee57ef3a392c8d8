"""Loads a RETURNN config whose `get_model` returns a module of `returnn.frontend` (the frontend) or of PyTorch."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import sys

from ... import failure
from ...protocol.messages import Build, Job
from .. import with_misfit
from ..returnn import ReturnnLoader, compiler
from ..returnn.config import LoadedConfig
from . import inventory

_STEPS = {"train": "train_step", "eval": "forward_step"}


def _has_frontend() -> bool:
    return all(importlib.util.find_spec(name) for name in ("returnn.frontend", "returnn.torch"))


def _is_minireturnn() -> bool:
    return not _has_frontend() and all(map(importlib.util.find_spec, ("returnn.torch", "returnn.torch.context")))


class Loader(ReturnnLoader):
    LARGE_MODULES = (*ReturnnLoader.LARGE_MODULES, "returnn/torch/frontend/*.py", "returnn/torch/engine.py")

    @classmethod
    def import_revision(cls, folders: dict[str, str]) -> None:
        super().import_revision(folders)
        if _has_frontend():
            for name in ("returnn.frontend", "returnn.torch.frontend", ".engine", ".laws"):
                importlib.import_module(name, __name__)
            # Without an engine, the step is called directly.
            with contextlib.suppress(Exception):
                importlib.import_module(".engine", __name__).import_engine()
        elif _is_minireturnn():
            for name in ("returnn.torch.engine", ".minireturnn"):
                importlib.import_module(name, __name__)

    def task(self) -> str:
        return "forward" if self.job.mode == "eval" and self.job.format > 1 else super().task()

    def default_modes(self) -> tuple[str, ...]:
        return tuple(mode for mode, step in _STEPS.items() if self.loaded.config.has(step))

    def build(self) -> Build:
        try:
            return super().build()
        except failure.ConfigFailure:
            # A config for TensorFlow may need the stand-ins of its own server in order to load.
            if not self.job.is_loader_certain and not self.loaded.is_loaded and "tensorflow" in sys.modules:
                raise failure.WrongLoader("netdict") from None
            raise

    def build_loaded(self) -> Build:
        with failure.config_code():
            step_name = self._check_config()
        build = _on_returnn if _has_frontend() else _on_minireturnn
        if _has_frontend():
            from returnn.util.basic import BackendEngine

            compiler.install_for_frontend(self.compiled_ops)
            with failure.config_code():
                BackendEngine.select_engine(engine=BackendEngine.Torch)
        if self.inventory:
            self.loaded.watch_reads()
            with inventory.noting_calls(self.inventory, self.job.config, self.package_folders):
                return build(self.loaded, step_name, self.job)
        try:
            return build(self.loaded, step_name, self.job)
        except failure.Misfit as misfit:
            job = dataclasses.replace(self.job, values=False, checkpoint="", inputs="", inspection=None)
            try:
                return with_misfit(build(self.loaded, step_name, job), misfit)
            except failure.ConfigFailure:
                raise failure.ConfigFailure(misfit, None) from None

    def _check_config(self) -> str:
        """Return the name of the config's function for this mode, or raise the reason why it cannot be built."""
        config = self.loaded.config
        if not config.has("get_model"):
            if self.loaded.has_network():
                raise failure.WrongLoader("netdict")
            error = failure.NoSuchCase if self.job.optional_config else failure.ProbeError
            raise error("the config defines no get_model")
        backend = config.value("backend", None) or ("tensorflow" if config.bool("use_tensorflow", False) else "torch")
        if backend != "torch":
            raise failure.ProbeError(f"get_model is built on PyTorch only, not on {backend}; try --set backend=torch")
        step = _STEPS.get(self.job.mode)
        if not step or not config.has(step):
            raise failure.ProbeError(f"the config has no {step}" if step else "get_model has no mode search; use eval")
        if not (_has_frontend() or _is_minireturnn()):
            raise failure.ProbeError("this revision has no frontend, which came in March 2023")
        return step


def _on_returnn(loaded: LoadedConfig, step_name: str, job: Job) -> Build:
    from ...frameworks.modules.observer import observe
    from . import laws
    from .adapter import FrontendAdapter
    from .engine import EngineStep
    from .step import DirectStep

    with failure.config_code():
        step = (DirectStep if job.format == 1 or job.task == "laws" else EngineStep)(loaded, step_name, job)
    adapter = FrontendAdapter(job.format)
    if job.task == "laws":
        try_laws = functools.partial(laws.try_all, adapter, job.values)
        return observe(step, adapter, dataclasses.replace(job, values=False), try_laws)
    build = observe(step, adapter, job)
    if job.format == 1:
        return dataclasses.replace(build, format_1_faults=tuple(step.format_1_faults()))
    return dataclasses.replace(build, not_exercised=(*build.not_exercised, *step.not_exercised()))


def _on_minireturnn(loaded: LoadedConfig, step_name: str, job: Job) -> Build:
    from ...frameworks.modules.observer import observe
    from ...frameworks.torch.adapter import TorchAdapter
    from .minireturnn import MiniReturnnStep

    with failure.config_code():
        step = MiniReturnnStep(loaded, step_name, job)
    build = observe(step, TorchAdapter(job.format), job)
    return dataclasses.replace(build, not_exercised=(*build.not_exercised, *step.not_exercised()))
