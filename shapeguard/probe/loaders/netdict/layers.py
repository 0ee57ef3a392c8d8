"""Reads a built network into the layers of a snapshot."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Hashable, Iterator

from ...protocol.snapshot import BATCH, Axis, Beam, CodePlace, Layer, Variable
from ..returnn import eras
from .walk import Walk


def read(walk: Walk) -> tuple[Layer, ...]:
    """Return the layers. Call this only when construction is complete: building a layer can merge existing dims."""
    variables = _variables(walk)
    labels: dict[Hashable, str] = {}
    names = [*sorted(walk.extern), *_sources_first(walk)]
    return tuple(_layer(walk, name, tuple(variables.get(name, ())), labels) for name in names)


def with_outputs(layers: tuple[Layer, ...], walk: Walk, config: Any) -> tuple[Layer, ...]:
    """Mark the outputs: the layers that the config names so, those with a loss, and those that nothing reads."""
    named = ["output", *config.list("forward_output_layer"), *config.list("search_output_layer")]
    read = {source for layer in layers for source in layer.sources}

    def is_output(name: str) -> bool:
        layer = walk.layers[name]
        options = layer.kwargs or {}
        if name in named or options.get("is_output_layer"):
            return True
        if options.get("loss"):
            # With this loss, the layer's values are the loss.
            return getattr(options["loss"], "class_name", None) != "as_is"
        return name not in read and "/" not in name

    return tuple(replace(item, is_output=item.name in walk.layers and is_output(item.name)) for item in layers)


def _layer(walk: Walk, name: str, variables: tuple[Variable, ...], labels: dict[Hashable, str]) -> Layer:
    # A dim is labelled by the place where it first occurs, so that an edit elsewhere leaves a golden's line alone.
    def axis(size: Any, key: Hashable | None, place: object) -> Axis:
        return Axis(_number(size), None if key is None else labels.setdefault(key, f"{name}#{place}"))

    data, layer = walk.data(name), walk.layers.get(name)
    # A layer that is not built in this mode remembers its real class.
    real: Any = getattr(layer, "layer_class_", layer)
    python_class = real if isinstance(real, type) else type(real)
    reads = tuple(walk.reads.get(name, ()))
    origin = (data.beam.name or "").replace("prev:", "") if data.beam else None
    return Layer(
        name=name,
        layer_class="extern_data" if layer is None else str(real.layer_class or "sub_layer"),
        sources=tuple(walk.sources.get(name, ())),
        axes=tuple(
            Axis(None, BATCH) if index == data.batch_dim_axis else axis(size, key, index)
            for index, (size, key) in enumerate(zip(data.batch_shape, eras.dim_keys(data)))
        ),
        feature_axis=_number(data.feature_dim_axis),
        time_axis=_number(data.time_dim_axis),
        dtype=str(data.dtype),
        sparse=axis(data.dim, eras.sparse_dim_key(data), "sparse") if data.sparse else None,
        beam=Beam(int(data.beam.beam_size), origin if origin in walk.layers else None) if data.beam else None,
        batch="*".join(eras.batch_parts(data) or ()) or None,
        variables=variables,
        place=None if layer is None else CodePlace(python_class.__module__, python_class.__qualname__),
        reads=reads if any(read.is_previous for read in reads) else (),
    )


def _number(value: Any) -> int | None:
    # Old shapes can hold `numpy.int64`.
    return None if value is None else int(value)


def _sources_first(walk: Walk) -> Iterator[str]:
    """Yield the layers' names, each after its sources of the same step. The order depends on the names alone."""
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
    """Return each variable's innermost layer and the variable. `unsaved` adds those that no checkpoint holds."""
    found: dict[str, tuple[str, Any]] = {}
    for name in sorted(_sources_first(walk), key=lambda name: -name.count("/")):
        layer = walk.layers[name]
        left_out = {id(variable) for variable, saved in layer.saveable_param_replace.items() if saved is None}
        for variable in layer.params.values():
            if unsaved or id(variable) not in left_out:
                # The keys of `params` change between revisions, while the saved names stay.
                found.setdefault(variable.name.rpartition(":")[0], (name, variable))
    return [found[saved_as] for saved_as in sorted(found)]


def _variables(walk: Walk) -> dict[str, list[Variable]]:
    import tensorflow as tf

    trainable = {id(variable) for variable in tf.compat.v1.trainable_variables()}
    variables: dict[str, list[Variable]] = {}
    for name, variable in owners(walk):
        shape = tuple(variable.shape.as_list()) if variable.shape.ndims is not None else (None,)
        saved_as, dtype = variable.name.rpartition(":")[0], variable.dtype.base_dtype.name
        variables.setdefault(name, []).append(Variable(saved_as, shape, dtype, id(variable) in trainable))
    return variables
