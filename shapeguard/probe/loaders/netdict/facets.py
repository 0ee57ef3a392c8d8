"""Reads a built network into the plain data of a snapshot."""

from __future__ import annotations

from typing import Any, Hashable, Iterator

from ..returnn import eras
from .walk import Walk


def layers_of(walk: Walk) -> list[dict[str, Any]]:
    """Call this only when construction is complete: building a layer can merge dims that already exist."""
    order = [*sorted(walk.extern), *_sources_first(walk)]
    variables = _variables(walk)
    labels: dict[Hashable, str] = {}
    records = []
    for name in order:
        layer = walk.layers.get(name)
        data = walk.data(name)
        record = {
            "name": name,
            "class": "extern_data" if layer is None else _class_of(layer),
            "sources": walk.sources.get(name, []),
            "variables": variables.get(name, []),
            **_tensor(name, data, labels),
        }
        if data.beam:
            origin = (data.beam.name or "").replace("prev:", "")
            record["beam"] = [int(data.beam.beam_size), origin if origin in walk.layers else None]
        records.append(record)
    return records


def _class_of(layer: Any) -> str:
    return str(getattr(layer, "layer_class_", layer).layer_class or "sub_layer")


def _tensor(name: str, data: Any, labels: dict[Hashable, str]) -> dict[str, Any]:
    # A dim is labelled by the place where it first occurs, so that an edit elsewhere leaves a golden's line alone.
    def axis(size: Any, key: Hashable | None, place: object) -> list[Any]:
        return [_number(size), None if key is None else labels.setdefault(key, f"{name}#{place}")]

    parts = eras.batch_parts(data)
    return {
        "axes": [
            [None, "B"] if index == data.batch_dim_axis else axis(size, key, index)
            for index, (size, key) in enumerate(zip(data.batch_shape, eras.dim_keys(data)))
        ],
        "feature_axis": _number(data.feature_dim_axis),
        "time_axis": _number(data.time_dim_axis),
        "dtype": str(data.dtype),
        "sparse": axis(data.dim, eras.sparse_dim_key(data), "sparse") if data.sparse else None,
        "batch": "*".join(parts) if parts else None,
    }


def _number(value: Any) -> int | None:
    """Old shapes can hold `numpy.int64`."""
    return None if value is None else int(value)


def _sources_first(walk: Walk) -> Iterator[str]:
    """Depth-first, in an order that depends on names alone. A loop is cut at a source read from the previous step."""
    seen = set(walk.extern)
    for start in sorted(walk.layers):
        stack = [(start, False)]
        while stack:
            name, ready = stack.pop()
            if ready:
                yield name
            elif name not in seen:
                seen.add(name)
                stack.append((name, True))
                stack.extend((source, False) for source in sorted(walk.same_step(name), reverse=True))


def owners(walk: Walk, *, unsaved: bool = False) -> list[tuple[str, Any]]:
    """Each variable that a checkpoint holds, or any with `unsaved`, after the innermost layer that has it."""
    found: dict[str, tuple[str, Any]] = {}
    for name in sorted(_sources_first(walk), key=lambda name: -name.count("/")):
        layer = walk.layers[name]
        left_out = {id(variable) for variable, saved in layer.saveable_param_replace.items() if saved is None}
        for variable in layer.params.values():
            if unsaved or id(variable) not in left_out:
                # The keys of `params` are bookkeeping, and drift.
                found.setdefault(variable.name.rpartition(":")[0], (name, variable))
    return [found[saved_as] for saved_as in sorted(found)]


def _variables(walk: Walk) -> dict[str, list[dict[str, Any]]]:
    import tensorflow as tf

    trainable = {id(variable) for variable in tf.compat.v1.trainable_variables()}
    variables: dict[str, list[dict[str, Any]]] = {}
    for name, variable in owners(walk):
        variables.setdefault(name, []).append(
            {
                "name": variable.name.rpartition(":")[0],
                "shape": variable.shape.as_list() if variable.shape.ndims is not None else [None],
                "dtype": variable.dtype.base_dtype.name,
                "trainable": id(variable) in trainable,
            }
        )
    return variables
