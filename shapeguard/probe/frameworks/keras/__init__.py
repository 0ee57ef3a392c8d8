"""Lets the observer of modules run a model of Keras 3, on TensorFlow or PyTorch, or one of tf-keras."""

from __future__ import annotations

import sys
from typing import Any


def library_of(model: Any) -> Any:
    """Return the module `keras` or `tf_keras` that a model belongs to, or None."""
    libraries = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    return next((item for item in libraries if item and isinstance(model, item.layers.Layer)), None)


def backend_of(library: Any) -> str:
    return str(library.backend.backend())
