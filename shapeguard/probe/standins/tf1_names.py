"""TensorFlow 1 names such as `tf.random_uniform`, for the config's own code only."""

from __future__ import annotations

import functools
from types import FrameType
from typing import Any

from . import fallback, is_users

_NAMESPACES = ("nn", "math", "linalg", "random", "train", "losses", "summary", "image", "signal", "sparse", "debugging")


def install() -> None:
    import tensorflow as tf

    v1 = tf.compat.v1
    for module, old in [(tf, v1), *((getattr(tf, name), getattr(v1, name)) for name in _NAMESPACES)]:
        fallback.add(module, "TensorFlow 1 names", functools.partial(_find, old))


def _find(old: Any, name: str, frame: FrameType) -> Any:
    return getattr(old, name, None) if is_users(frame) else None
