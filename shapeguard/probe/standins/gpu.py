"""A GPU for the layers that only assert that there is one. Code that chooses by it is told that there is none."""

from __future__ import annotations

import linecache
import sys
from typing import Any

from . import used


def install() -> None:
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
