"""Stands in for PyTorch's compiler: what `torch.compile` and `flex_attention` are given runs as it is written."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.util
import sys
import traceback
from typing import Any, Iterator

import torch

from ...standins import used
from ...tracking import owners

_FLEX_ATTENTION = "torch.nn.attention.flex_attention"
_OPT_OUT_OF_COMPILING = "torch._compile", "torch.optim.optimizer"
"""The modules that import the compiler only to tell it what to leave alone."""


class OptimizedModule(torch.nn.Module):  # type: ignore[misc]
    """Wraps a module as `torch.compile` does, which shows in the keys of a checkpoint."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self._orig_mod = module

    def __getattr__(self, name: str) -> Any:
        module = self._modules["_orig_mod"]
        return module if name == "_orig_mod" else getattr(module, name)

    def forward(self, *args: Any, **options: Any) -> Any:
        return self._orig_mod(*args, **options)


def _compile(model: Any = None, **options: Any) -> Any:
    if model is None:
        return functools.partial(_compile, **options)
    # PyTorch compiles some functions of its own on import.
    if not sys._getframe(1).f_globals["__name__"].startswith("torch."):
        used.add("torch.compile")
    return OptimizedModule(model) if isinstance(model, torch.nn.Module) and not options.get("disable") else model


class _FlexAttentionFinder:
    """Lets `flex_attention` take gradients on the CPU. Importing it here would take seconds."""

    def find_spec(self, name: str, *args: Any) -> Any:
        if name != _FLEX_ATTENTION:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                module._validate_device = lambda *tensors: used.add("flex_attention")

            spec.loader.exec_module = exec_module
        return spec


class _IdleCompiler:
    """Stands in for `torch._dynamo` while nothing is being compiled."""

    def disable(self, function: Any, *unused: Any, **unused_options: Any) -> Any:
        def run(*args: Any, **options: Any) -> Any:
            is_stock_optimizer = bool(args) and type(args[0]).__module__.startswith("torch.optim.")
            # Other code may rely on the modules that the compiler imports, such as `torch.distributed.tensor`.
            if not is_stock_optimizer or _is_user_code_on_the_stack():
                importlib.import_module("torch._dynamo")
            return function(*args, **options)

        return run

    def graph_break(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("torch._dynamo"), name)


def _is_user_code_on_the_stack() -> bool:
    return not all(owners.is_library(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(None))


class _TorchWithIdleCompiler:
    _dynamo = _IdleCompiler()

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


@contextlib.contextmanager
def optimizers_without_compiler() -> Iterator[None]:
    """Spare PyTorch's own optimizers the seconds of importing its compiler, unless the user's code calls them."""
    usual = builtins.__import__

    def imported(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if name == "torch._dynamo" and not fromlist and (globals or {}).get("__name__") in _OPT_OUT_OF_COMPILING:
            return _TorchWithIdleCompiler()
        return usual(name, globals, locals, fromlist, level)

    builtins.__import__ = imported
    try:
        yield
    finally:
        builtins.__import__ = usual


def install() -> None:
    torch.compile = _compile
    sys.meta_path.insert(0, _FlexAttentionFinder())
