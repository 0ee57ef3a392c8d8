"""Runs a copy of the default graph in which every float32 is a float64. An op that has no such type makes it raise."""

from __future__ import annotations

from typing import Any, Mapping

import tensorflow as tf

_FLOAT32, _FLOAT64 = tf.float32.as_datatype_enum, tf.float64.as_datatype_enum


class Float64Session:
    """Takes the tensors of the default graph, as its own session does."""

    def __init__(self, options: Any) -> None:
        self._graph = tf.compat.v1.get_default_graph()
        definition = self._graph.as_graph_def()
        for node in definition.node:
            for attribute in node.attr.values():
                _widen(attribute)
        with tf.Graph().as_default() as wide:
            tf.import_graph_def(definition, name="")
        self._session = tf.compat.v1.Session(graph=wide, config=options)
        self.close = self._session.close

    def run(self, fetches: Any, given: Mapping[Any, Any] | None = None) -> Any:
        named = {self._name(tensor): value for tensor, value in (given or {}).items()}
        try:
            return self._session.run(tf.nest.map_structure(self._name, fetches), named)
        except tf.errors.OpError as error:
            error._op = error.op and self._graph.get_operation_by_name(error.op.name)
            raise

    def _name(self, item: Any) -> str:
        return str(self._graph.as_graph_element(item).name)


def _widen(attribute: Any) -> None:
    if attribute.type == _FLOAT32:
        attribute.type = _FLOAT64
    elif _FLOAT32 in attribute.list.type:
        attribute.list.type[:] = [_FLOAT64 if item == _FLOAT32 else item for item in attribute.list.type]
    elif attribute.tensor.dtype == _FLOAT32:
        attribute.tensor.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(attribute.tensor).astype("float64")))
