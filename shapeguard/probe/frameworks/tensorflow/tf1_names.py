"""Restores TensorFlow 1 names: public ones such as `tf.random_uniform` for the user's code, internal ones for all."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
from types import FrameType
from typing import Any

from ...standins import add_fallback, is_users_code, library_names, used

_STAND_IN = "TensorFlow 1 names"
_NAMESPACES = ("nn", "math", "linalg", "random", "train", "losses", "summary", "image", "signal", "sparse", "debugging")


def install() -> None:
    import tensorflow as tf
    from tensorflow.python import training
    from tensorflow.python.ops import control_flow_ops
    from tensorflow.python.util import nest

    v1 = tf.compat.v1
    library_names.offer(
        control_flow_ops, {name: getattr(v1, name) for name in ("cond", "while_loop", "Assert", "case")}
    )
    library_names.offer(nest, {"is_sequence": tf.nest.is_nested})
    # RETURNN's Nadam imports this module.
    if not importlib.util.find_spec("tensorflow.python.training.training_ops"):
        library_names.offer(
            training, {"training_ops": importlib.import_module("tensorflow.python.ops.gen_training_ops")}
        )
    if not importlib.util.find_spec("tensorboard"):
        # TensorFlow used to bring TensorBoard along, which implements these.
        for name in ("audio", "histogram", "image", "scalar", "text"):
            setattr(tf.summary, name, lambda *args, **options: used.add("summaries"))
    for module, old in [(tf, v1), *((getattr(tf, name), getattr(v1, name)) for name in _NAMESPACES)]:
        add_fallback(module, _STAND_IN, functools.partial(_find, old))
        for name, function in list(vars(module).items()):
            earlier = vars(old).get(name)
            if inspect.isfunction(function) and inspect.isfunction(earlier) and function is not earlier:
                dropped = inspect.signature(earlier).parameters.keys() - inspect.signature(function).parameters.keys()
                if dropped:
                    setattr(module, name, _with_old_keywords(function, earlier, dropped))


def _with_old_keywords(function: Any, earlier: Any, dropped: set[str]) -> Any:
    """Send a call with a keyword that only TensorFlow 1 has, such as `keep_dims`, to TensorFlow 1's function."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if dropped.isdisjoint(options) or not is_users_code(sys._getframe(1)):
            return function(*args, **options)
        used.add(_STAND_IN)
        return earlier(*args, **options)

    return call


def _find(old: Any, name: str, frame: FrameType) -> Any:
    return getattr(old, name, None) if is_users_code(frame) else None
