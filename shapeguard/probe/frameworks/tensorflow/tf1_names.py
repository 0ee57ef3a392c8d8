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


def select_rows_in_where() -> None:
    """Let the user's `tf.where` select rows by a vector, as in TensorFlow 1, where it could not broadcast instead."""
    import tensorflow as tf

    usual = tf.where

    def where(*args: Any, **options: Any) -> Any:
        shapes = [item.shape.as_list() for item in args if tf.is_tensor(item) and item.shape.ndims]
        selects_rows = len(shapes) == 3 and shapes[0] == [None] and len(shapes[1]) == len(shapes[2]) > 1
        if selects_rows and (shapes[1][-1] or shapes[2][-1] or 1) > 1 and is_users_code(sys._getframe(1)):
            used.add(_STAND_IN)
            return tf.compat.v1.where(*args, **options)
        return usual(*args, **options)

    tf.where = where


def restore_keras_optimizers() -> None:
    """Put back the optimizers that Keras had until 2.10, whose private methods RETURNN calls."""
    import tensorflow as tf

    for name, legacy in vars(getattr(tf.keras.optimizers, "legacy", object)).items():
        for module in {tf.keras.optimizers, tf.optimizers} if hasattr(legacy, "_create_all_weights") else ():
            setattr(module, name, legacy)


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
