"""A GPU for code that only insists on one. Code that chooses by it is told that there is none."""

from __future__ import annotations

import linecache
import sys
from typing import Any

from ....standins import used


def install_for_torch() -> None:
    """A tensor that is sent to a GPU stays where it is."""
    import torch

    def on_cpu(argument: Any) -> Any:
        if isinstance(argument, (str, torch.device)) and str(argument).startswith("cuda"):
            used.add("GPU")
            return "cpu"
        if isinstance(argument, type) and argument.__module__ == "torch.cuda":
            used.add("GPU")
            return getattr(torch, argument.__name__)
        return argument

    def staying(usual: Any) -> Any:
        return lambda tensor, *args, **named: usual(
            tensor, *map(on_cpu, args), **{key: on_cpu(named[key]) for key in named}
        )

    torch.Tensor.to, torch.Tensor.type = staying(torch.Tensor.to), staying(torch.Tensor.type)
    torch.Tensor.cuda = lambda tensor, *args, **options: tensor.to("cuda")


def install_for_tensorflow() -> None:
    from returnn.tf.util import basic

    def is_available(*args: Any, **options: Any) -> bool:
        frame = sys._getframe(1)
        asserted = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("assert is_gpu")
        if asserted:
            used.add("GPU")
        return asserted

    # The real ones start TensorFlow's devices in order to learn that we have hidden the GPUs.
    for name in ("is_gpu_available", "is_gpu_available_in_session"):
        if hasattr(basic, name):
            setattr(basic, name, is_available)
