"""Stands in for PyTorch's compiler: what `torch.compile` and `flex_attention` are given runs as it is written."""

from __future__ import annotations

import functools
import importlib.util
import sys
from typing import Any

import torch

from ...standins import used

_FLEX_ATTENTION = "torch.nn.attention.flex_attention"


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


def install() -> None:
    torch.compile = _compile
    sys.meta_path.insert(0, _FlexAttentionFinder())
