"""Names that old revisions and configs expect of TensorFlow, numpy and Python, and that have moved since."""

from __future__ import annotations

import collections
import collections.abc
import importlib.util
import inspect
from types import FrameType, ModuleType
from typing import Any, Mapping

from ..tracking import inputs
from . import fallback, used

_ArgSpec = collections.namedtuple("_ArgSpec", "args varargs keywords defaults")


def install_for_tensorflow() -> None:
    import tensorflow as tf
    from tensorflow.python.ops import control_flow_ops
    from tensorflow.python.util import nest

    v1 = tf.compat.v1
    _offer(control_flow_ops, {name: getattr(v1, name) for name in ("cond", "while_loop", "Assert", "case")})
    if not importlib.util.find_spec("tensorboard"):
        # TensorFlow used to bring TensorBoard along, which implements these.
        for name in ("audio", "histogram", "image", "scalar", "text"):
            setattr(tf.summary, name, lambda *args, **options: used.add("summaries"))
    _offer(nest, {"is_sequence": tf.nest.is_nested})


def install() -> None:
    import numpy

    _offer(
        numpy,
        {
            **{kind.__name__: kind for kind in (bool, int, float, complex, object, str)},
            **dict.fromkeys(("Inf", "Infinity", "infty"), numpy.inf),
            **dict.fromkeys(("NaN", "NAN"), numpy.nan),
            "float_": numpy.float64,
            "string_": numpy.bytes_,
            "unicode_": numpy.str_,
            "product": numpy.prod,
        },
    )
    _offer(collections, {name: getattr(collections.abc, name) for name in collections.abc.__all__})
    _offer(inspect, {"getargspec": lambda function: _ArgSpec(*inspect.getfullargspec(function)[:4])})


def _offer(module: ModuleType, names: Mapping[str, Any]) -> None:
    def find(name: str, frame: FrameType) -> Any:
        # Installed packages probe for names to learn the version, and must get the truth.
        return None if inputs.is_installed(frame.f_code.co_filename) else names.get(name)

    fallback.add(module, "old library names", find)
