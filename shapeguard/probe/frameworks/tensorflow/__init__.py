"""Runs a finished TensorFlow 1 graph on seeded variables, and reads its tensors, also inside loops and branches."""

from __future__ import annotations

import contextlib
import importlib.util
import inspect
import os
from typing import Any, List

from ...standins import library_names
from . import tf1_names


def import_framework() -> None:
    if importlib.util.find_spec("tf_keras"):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf

    # TensorFlow loads Keras on first use, which would otherwise happen once for each revision.
    with contextlib.suppress(ImportError, AttributeError):
        tf.compat.v1.nn.rnn_cell.RNNCell  # noqa: B018
    tf.debugging.disable_traceback_filtering()
    # The table of kernels is filled on first use too. No op may be made here: that starts a thread.
    from tensorflow.python.framework import kernels

    kernels.get_registered_kernels_for_op("Mul")
    _skip_stacks()
    library_names.install()
    tf1_names.install()


class _EmptyStack(List[Any]):
    """Stands in for the stack of an op, which some of TensorFlow's errors quote."""

    _stacklevel = 0  # TensorFlow 2.10 adds to this for each op.


def _skip_stacks() -> None:
    """Keep TensorFlow from saving the Python stack with each op, which costs a recursive build quadratic time."""
    from tensorflow.python.framework import error_interpolation, ops

    usual = ops._create_c_op

    def create(*args: Any, **options: Any) -> Any:
        return usual(*args, **{**options, "extract_traceback": False})

    if "extract_traceback" in inspect.signature(usual).parameters:
        ops._create_c_op = create
        ops.Operation.traceback = _EmptyStack()
    # This would quote the stack of an op that fails. It is `interpolate` in TensorFlow 2.13 and before.
    error_interpolation.interpolate = error_interpolation.interpolate_graph = lambda message, graph: message
