"""Runs a model file, and calls its functions."""

from __future__ import annotations

import ast
import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any, Mapping

from ... import failure
from ...frameworks import keras
from ...frameworks.modules.initial import InitialDraws
from ...numerics import seeded
from ...protocol.messages import Job
from ...tracking import coverage, owners
from ...tracking.inputs import module_attribute
from .drivers import Driver, KerasDriver, TorchDriver

_REQUIRED = "get_model", "get_inputs"


class ModelFile:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._names: dict[str, Any] = {}
        self._modules_before = set(sys.modules)
        self.omitted: list[str] = []
        """Phrases for `Build.not_exercised`."""

    def defines(self, function: str) -> bool:
        return callable(self._names.get(function))

    def function(self, name: str) -> Any:
        return self._names[name]

    def call(self, function: str, *arguments: Any) -> Any:
        with failure.config_code():
            return self._names[function](*arguments)

    def load(self) -> tuple[Driver, InitialDraws]:
        """Run the file and make its model. Return that, and what has been seen of its initial values."""
        watchers: dict[str, InitialDraws] = {}
        with contextlib.ExitStack() as stack:

            def watch_new_frameworks() -> bool:
                new = [name for name in _WATCHERS if name in sys.modules and name not in watchers]
                for name in new:
                    watchers[name] = _WATCHERS[name]()
                    stack.enter_context(watchers[name])
                return bool(new)

            # What the file draws before its framework is seeded and watched has to be drawn again.
            watch_new_frameworks()
            self._run()
            if watch_new_frameworks():
                self._run()
            driver = self.make_model()
            if driver.framework not in watchers and watch_new_frameworks():
                self._run()
                driver = self.make_model()
        return driver, watchers[driver.framework]

    def make_model(self) -> Driver:
        """Return a new model, which has all its variables."""
        if self._job.float64:
            KerasDriver.use_float64()
        model, torch = self.call("get_model"), sys.modules.get("torch")
        driver: Driver
        with failure.config_code():
            library = keras.library_of(model)
            if not library and not (torch and isinstance(model, torch.nn.Module)):
                raise failure.ProbeError(
                    f"get_model returns {described(model)}; return a torch.nn.Module or a Keras model"
                )
            if library and keras.backend_of(library) not in _WATCHERS:
                step = f"set KERAS_BACKEND to {' or '.join(_WATCHERS)}"
                raise failure.ProbeError(f"Keras runs on {keras.backend_of(library)}; {step}")
        driver = KerasDriver(model, library) if library else TorchDriver(model)
        if not driver.is_built():
            positional, named = self.inputs(driver)
            with driver.adapter.differentiable(False), failure.config_code():
                driver.set_train_flag(False)
                driver.call(positional, named)
        return driver

    def inputs(self, driver: Driver) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and the keyword arguments. They do not depend on what making the model has drawn."""
        driver.adapter.reset_generators()
        given = self.call("get_inputs")
        if not isinstance(given, (Mapping, tuple)):
            step = "return keyword arguments as a dict, or positional ones as a tuple"
            raise failure.ConfigFailure(failure.ProbeError(f"get_inputs returns {described(given)}; {step}"), None)
        return (driver.converted(given), {}) if isinstance(given, tuple) else ((), driver.converted(dict(given)))

    def _run(self) -> None:
        """Run the file, and anew the modules that it has imported from beside it."""
        path, own = self._job.config, owners.prefixes(os.path.dirname(self._job.config), *self._job.import_paths)
        for name in [name for name in sys.modules if name not in self._modules_before]:
            file = str(module_attribute(sys.modules[name], "__file__"))
            if file.startswith(own) and not owners.is_installed(file) and not coverage.is_of_revision(file):
                del sys.modules[name]
        seeded.reset_generators(0)
        name = os.path.splitext(os.path.basename(path))[0]
        # Under its own name, a file such as `keras.py` would stand in for the library that it imports.
        name = "model_file_" + "".join(char if char.isalnum() else "_" for char in name)
        loader = importlib.machinery.SourceFileLoader(name, path)
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.argv, self._names = [path], vars(module)
        with failure.config_code():
            loader.exec_module(module)
            if not self.defines("get_inputs") and self._names.keys() & {"extern_data", "num_outputs"}:
                raise failure.WrongLoader("frontend")
            if lacking := [function for function in _REQUIRED if not self.defines(function)]:
                raise failure.ProbeError(f"the model file defines no {'() and no '.join(lacking)}()")
        # Without a spec, reports name the file's functions without this made-up module.
        module.__spec__ = None
        self._override()

    def _override(self) -> None:
        overrides = dict(self._job.overrides)
        for key in overrides.keys() & self._names.keys():
            try:
                self._names[key] = ast.literal_eval(overrides[key])
            except (SyntaxError, ValueError):
                self._names[key] = overrides[key]
        if unknown := sorted(overrides.keys() - self._names.keys()):
            self.omitted.append(f"the settings that the model file has no variable for: {', '.join(unknown)}")


def described(value: Any) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__}"
    return "None" if value is None else f"a {type(value).__name__}"


def _watch_torch() -> InitialDraws:
    from ...frameworks import torch

    torch.import_framework()
    from ...frameworks.torch.initial import TorchInitialDraws

    sys.modules["torch"].manual_seed(0)
    return TorchInitialDraws()


def _watch_tensorflow() -> InitialDraws:
    from ...frameworks.tensorflow.eager.operations import EagerInitialDraws

    sys.modules["tensorflow"].random.set_seed(0)
    return EagerInitialDraws()


_WATCHERS = {"torch": _watch_torch, "tensorflow": _watch_tensorflow}
