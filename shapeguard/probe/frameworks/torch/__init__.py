"""Lets the observer of modules run a PyTorch model."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from ...standins import library_names, used


@functools.lru_cache(maxsize=None)
def import_framework() -> None:
    import torch

    torch.set_num_threads(1)
    library_names.install()
    _keep_tensors_on_cpu()
    importlib.import_module("..modules.observer", __name__)
    importlib.import_module(".adapter", __name__)
    importlib.import_module("..modules.draws", __name__).install_for_python()
    importlib.import_module(".eager", __name__).install()


def _keep_tensors_on_cpu() -> None:
    """Stand in for a GPU: a tensor that is sent to one stays where it is."""
    import torch

    def on_cpu(argument: Any) -> Any:
        if isinstance(argument, (str, torch.device)) and str(argument).startswith("cuda"):
            used.add("GPU")
            return "cpu"
        if isinstance(argument, type) and argument.__module__ == "torch.cuda":
            used.add("GPU")
            return getattr(torch, argument.__name__)
        return argument

    def patched(usual: Any) -> Any:
        return lambda tensor, *args, **named: usual(
            tensor, *map(on_cpu, args), **{key: on_cpu(named[key]) for key in named}
        )

    torch.Tensor.to, torch.Tensor.type = patched(torch.Tensor.to), patched(torch.Tensor.type)
    torch.Tensor.cuda = lambda tensor, *args, **options: tensor.to("cuda")
