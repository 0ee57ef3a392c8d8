"""Stands in for native ops, without a compiler, by placeholders with the output shapes of the op's description."""

from __future__ import annotations

from typing import Any

from ...standins import used
from ..returnn import compiler


def install(compiled_into: str | None) -> None:
    """Replace all ops, or with a folder to compile into only those that do not compile."""
    from returnn.tf.native_op import OpMaker

    usual = OpMaker.make_op

    def make_op(maker: Any, *args: Any, **options: Any) -> Any:
        if not compiled_into:
            return _Op(maker.description, "it is not compiled")
        if maker.name.startswith("GradOf"):
            # Only training takes gradients, so its op is compiled on first use.
            return lambda *inputs: usual(maker, *args, **options)(*inputs)
        try:
            return usual(maker, *args, **options)
        except compiler.DoesNotCompile as error:
            return _Op(maker.description, str(error))

    if compiled_into:
        compiler.install_for_tensorflow(compiled_into)
        OpMaker.with_cuda = False
    OpMaker.make_op = make_op


class _Op:
    def __init__(self, description: Any, reason: str) -> None:
        self._description, self._reason = description, reason

    def __call__(self, *args: Any, name: str | None = None, **named: Any) -> Any:
        import tensorflow as tf

        from ...frameworks.tensorflow.graph import stand_in_ops

        used.add("native ops")
        description = self._description
        values = [*args, *(named[info["name"].lower()] for info in description.in_info[len(args) :])]
        tensors = [
            tf.convert_to_tensor(value, dtype=info.get("dtype", "float32"))
            for value, info in zip(values, description.in_info)
        ]
        for tensor, info in zip(tensors, description.in_info):
            tensor.shape.with_rank(info["ndim"])

        def size(rule: Any) -> Any:
            """A rule is a size, or the input and the axis to take it from."""
            return tf.compat.dimension_value(tensors[rule[0]].shape[rule[1]]) if isinstance(rule, tuple) else rule

        # RETURNN follows the graph's edges, so the outputs have to depend on the inputs as the real op's do.
        dtypes = [tf.as_dtype(info.get("dtype", "float32")) for info in description.out_info]
        outputs = tf.raw_ops.PyFunc(input=tensors, token="stand-in", Tout=dtypes, name=name or description.name)
        stand_in_ops[outputs[0].op] = self._reason
        for output, info in zip(outputs, description.out_info):
            output.set_shape([size(rule) for rule in info["shape"]])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
