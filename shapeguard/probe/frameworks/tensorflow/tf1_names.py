"""TensorFlow 1 names such as `tf.random_uniform`, for the config's own code only."""

from __future__ import annotations

import functools
import inspect
import sys
from types import FrameType
from typing import Any

from ...standins import fallback, is_users, used

_STAND_IN = "TensorFlow 1 names"
_NAMESPACES = ("nn", "math", "linalg", "random", "train", "losses", "summary", "image", "signal", "sparse", "debugging")


def install() -> None:
    import tensorflow as tf

    v1 = tf.compat.v1
    for module, old in [(tf, v1), *((getattr(tf, name), getattr(v1, name)) for name in _NAMESPACES)]:
        fallback.add(module, _STAND_IN, functools.partial(_find, old))
        for name, function in list(vars(module).items()):
            earlier = vars(old).get(name)
            if inspect.isfunction(function) and inspect.isfunction(earlier) and function is not earlier:
                dropped = inspect.signature(earlier).parameters.keys() - inspect.signature(function).parameters.keys()
                if dropped:
                    setattr(module, name, _either(function, earlier, dropped))


def _either(function: Any, earlier: Any, dropped: set[str]) -> Any:
    """A call with a keyword that only TensorFlow 1 has, such as `keep_dims`, goes to its function."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if dropped.isdisjoint(options) or not is_users(sys._getframe(1)):
            return function(*args, **options)
        used.add(_STAND_IN)
        return earlier(*args, **options)

    return call


def _find(old: Any, name: str, frame: FrameType) -> Any:
    return getattr(old, name, None) if is_users(frame) else None
