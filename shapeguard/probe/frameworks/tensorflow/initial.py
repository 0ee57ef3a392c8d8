"""Runs the initializers of a graph's variables, and describes what they give."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import tensorflow as tf

from ...numerics import initial
from ...protocol.snapshot import Measurement
from . import draws, graph

_MOMENTS: dict[str, Any] = {
    "RandomUniform": ("uniform", 0.5, 12**-0.5),
    "RandomStandardNormal": ("normal", 0, 1),
    "TruncatedNormal": ("truncated normal", 0, 0.87963),
    "RandomNormal": ("normal", 0, 1),
}
_NUMBERS_AT_A_TIME = 1 << 23


def measure(variables: Sequence[tuple[str, Any]]) -> Iterator[Measurement]:
    """Yield the initial values of each variable, which comes after its layer. Call this before draws are fixed."""
    groups: list[list[tuple[str, Any, list[Any] | None]]] = [[]]
    count = 0
    for layer, variable in variables:
        ops = graph.upstream(variable.initial_value.op)
        # One that starts from another variable or from a file cannot be computed alone.
        if variable.dtype.base_dtype != tf.string and not any(
            op.type.startswith(("Var", "Placeholder", "Restore")) for op in ops
        ):
            is_random = any(draws.is_random(op) or op.type.endswith("PyFunc") for op in ops)
            known = sorted((op for op in ops if draws.kind_of(op) in _MOMENTS), key=lambda op: op.name)
            groups[-1].append((layer, variable, known if is_random else None))
            count += variable.shape.num_elements() or 0
            if count > _NUMBERS_AT_A_TIME:
                groups, count = [*groups, []], 0
    if not groups[0]:
        return
    with graph.session() as session:
        for group in groups:
            results = session.run([(item.initial_value, [op.outputs[0] for op in ops or ()]) for _, item, ops in group])
            for (layer, variable, sources), (value, drawn) in zip(group, results):
                found = None if sources is None else [_draw(*item) for item in zip(sources, drawn) if item[1].size]
                yield initial.measure(layer, variable.op.name, value[...], found)


def _draw(op: Any, array: Any) -> initial.Draw:
    family, mean, deviation = _MOMENTS[draws.kind_of(op)]
    return initial.Draw(family, mean, deviation, initial.Sample.of(array))
