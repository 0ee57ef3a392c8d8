"""Runs a net dict, and gives each layer its sequence lengths and its fingerprint."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Hashable, Mapping, Sequence

import numpy
import tensorflow as tf

from ...frameworks.tensorflow import graph
from ...frameworks.tensorflow.run import Results, Run
from ...frameworks.tensorflow.variables import Owner
from ...numerics import fingerprint, seeded
from ...numerics.batches import SEQUENCES
from ...numerics.fingerprint import Padded
from ...protocol.snapshot import Layer, Measurement, NotRun, Seed, Values
from ..returnn import eras
from . import feed
from .layers import owners
from .walk import Walk


class Reading:
    """Asks a run for a `Data`'s tensor and lengths, and puts them together afterwards."""

    def __init__(self, run: Run, key: Hashable, data: Any, keys: Sequence[str], tensor: Any = None) -> None:
        """`tensor` is read in place of the `Data`'s own, such as its gradient."""
        self._key, self._data, self._keys = key, data, keys
        sizes = eras.sizes(data)
        self._sizes = {axis: item for axis, item in sizes.items() if graph.reaches(data.placeholder, item[0])}
        tensor = data.placeholder if tensor is None else tensor
        self._loop = run.want(key, [tensor, *(size for size, _ in self._sizes.values())])

    def fingerprint(
        self, passes: Sequence[Results], ending: _Ending | None = None, sequences: int = SEQUENCES
    ) -> Values | NotRun:
        found = [results[self._key] for results in passes]
        if isinstance(found[0], NotRun) and all(isinstance(item, NotRun) for item in found):
            return found[0]
        tensors = [self.steps(results, ending, sequences) for results in passes]
        return fingerprint.of(tensors, in_loop=self._loop is not None)

    def further(
        self, results: Results, layer: Layer | None, ending: _Ending | None = None, sequences: int = 0
    ) -> Values:
        """Return the shorter fingerprint of a pass that has run the tensor. It is thinned if its `layer` is given."""
        steps = [
            step
            for index, step in enumerate(self.steps(results, ending, sequences))
            if fingerprint.is_sampled_step(index)
        ]
        if layer:
            steps = [replace(step, array=fingerprint.thinned(step.array, layer)) for step in steps]
        return fingerprint.of_steps(steps, in_loop=self._loop is not None)

    def steps(self, results: Results, ending: _Ending | None, sequences: int) -> list[Padded]:
        found, batch = results[self._key], self._data.batch_dim_axis
        steps = [self._padded(*arrays) for arrays in found] if isinstance(found, list) else []
        if ending and self._loop is not None and batch is not None:
            for step, rows in zip(steps, ending.alive(results, len(steps), sequences)):
                placed = fingerprint.placed(rows, [batch], step.array.shape) if step.array.ndim > batch else None
                step.alive = True if placed is None else placed
        return steps

    def arrays(self, passes: Sequence[Results]) -> list[tuple[Any, dict[int, Any]]] | NotRun:
        """Return the arrays of the last pass, each with the lengths of its dynamic axes."""
        found = passes[-1][self._key]
        return found if isinstance(found, NotRun) else [(item[0], dict(zip(self._sizes, item[1:]))) for item in found]

    def _padded(self, array: Any, *sizes: Any) -> Padded:
        data = self._data
        if array.ndim != len(self._keys):
            return Padded(array, fingerprint.positional_keys(array.ndim))
        dynamic = [axis for axis, size in enumerate(data.batch_shape) if size is None and axis != data.batch_dim_axis]
        lengths = {axis: numpy.full([1] * array.ndim, array.shape[axis]) for axis in dynamic}
        for (axis, (_, along)), size in zip(self._sizes.items(), sizes):
            placed = fingerprint.placed(size, along, array.shape)
            if placed is not None:
                lengths[axis] = placed
        return Padded(array, self._keys, lengths)


class LayerValues:
    """Asks a run for each layer's output, and fingerprints them."""

    def __init__(self, run: Run, walk: Walk, layers: Sequence[Layer]) -> None:
        self._run, self._walk, self._dims = run, walk, fingerprint.dynamic_dims(layers)
        self.layers = {layer.name: layer for layer in layers}
        self._readings = {
            name: self.reading(name, name) for name in self.layers if walk.data(name).placeholder is not None
        }
        self._endings = {name: _Ending(run, name, layer) for name, layer in walk.layers.items() if _loops(layer)}
        self.keys: set[Hashable] = {*self._readings, *((name, "lengths") for name in self._endings)}

    def reading(self, key: Hashable, name: str, tensor: Any = None) -> Reading:
        return Reading(
            self._run, key, self._walk.data(name), fingerprint.axis_keys(self.layers[name], self._dims), tensor
        )

    def outputs(self) -> dict[str, Any]:
        """Return each layer's tensor in the graph."""
        tensors = {name: self._walk.data(name).placeholder for name in self._readings}
        return {name: self._run.draws.replaced.get(id(tensor), tensor) for name, tensor in tensors.items()}

    def tensors(self, results: Results, sequences: int) -> dict[str, list[Padded]]:
        """Return the steps of each layer that a pass has run."""
        return {
            name: reading.steps(results, _ending(name, self._endings), sequences)
            for name, reading in self._readings.items()
            if isinstance(results.get(name), list)
        }

    def on_main_batch(self, feeds: list[dict[Any, Any]], sequences: int = SEQUENCES) -> tuple[Layer, ...]:
        """Give each layer its `values`, or else its `not_run`."""

        def measure(seed: int) -> dict[str, Values | NotRun]:
            passes = self._run.passes(feeds, self.keys, seed)
            return {
                name: item.fingerprint(passes, _ending(name, self._endings), sequences)
                for name, item in self._readings.items()
            }

        first = second = measure(0)
        if self._run.may_vary:
            self._run.restart()
            second = measure(1)

        def measured(layer: Layer) -> Layer:
            layer = seeded.with_seeds(layer, self._run.variables.seeds)
            found = first.get(layer.name, NotRun("idle", "it has no tensor in this mode"))
            if isinstance(found, NotRun):
                return replace(layer, not_run=found)
            ordered = tuple(self._run.variables.order_dependent.get(layer.name, ()))
            return replace(layer, values=replace(found, seeded=ordered, varies=found != second[layer.name]))

        return tuple(map(measured, self.layers.values()))

    def further(self, results: Results, sequences: int, only_outputs: bool) -> list[Measurement]:
        """Return the values of a further pass for the layers other than the inputs, and why any of these fails."""
        found = []
        for name, reading in self._readings.items():
            result = None if name in self._walk.extern else results.get(name)
            if isinstance(result, list) and (self.layers[name].is_output or not only_outputs):
                values = reading.further(results, self.layers[name], _ending(name, self._endings), sequences)
                found.append(Measurement(name, "values", values=values))
            elif isinstance(result, NotRun) and not result.is_harmless:
                found.append(Measurement(name, "values", not_run=result))
        return found


def start(
    walk: Walk,
    format: int,
    step: int,
    variants: Sequence[tuple[str, Any]] = (),
    seeds: Sequence[tuple[str, Seed | None]] = (),
    float64: bool = False,
) -> Run:
    """Prepare to run the network. Each of the `variants` gets the variables' values that the layer of its name gets."""
    owned = [(variable, name, walk.layers[name]) for name, variable in owners(walk, unsaved=True)]
    further = [(variable, name, layer) for name, layer in variants for variable in layer.params.values()]
    for variable, _, _ in further:
        tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES, variable)
    found = {
        item.ref(): Owner(name, id(layer), feed.deviation(layer, item), layer.layer_class == "variable")
        for item, name, layer in further + owned
    }
    return Run(found, format, step, dict(seeds), float64)


def _ending(name: str, endings: Mapping[str, _Ending]) -> _Ending | None:
    """Return the ending of the innermost loop around a layer."""
    holders = (name[:index] for index in reversed(range(len(name))) if name[index] == "/")
    return next((endings[holder] for holder in holders if holder in endings), None)


def _loops(layer: Any) -> bool:
    cell = getattr(layer, "cell", None)
    return bool(getattr(cell, "layers_in_loop", None)) and ":i" in cell.net.layers  # type: ignore[union-attr]


class _Ending:
    """When each sequence of a loop ends: by its given length, or after the step in which `end` holds."""

    def __init__(self, run: Run, name: str, layer: Any) -> None:
        self._name = name
        self._lengths = layer.cell.net.layers[":i"]._seq_lens
        if self._lengths is not None:
            run.want((name, "lengths"), [self._lengths])

    def alive(self, results: Results, steps: int, sequences: int) -> list[Any]:
        """Return for each step which sequences have not ended. The list is empty if an outer loop repeats the steps."""
        found = results.get(f"{self._name}/end" if self._lengths is None else (self._name, "lengths"))
        if not isinstance(found, list):
            return []
        if self._lengths is not None:
            lengths = found[0][0].reshape(-1)
            return [step < lengths for step in range(steps)] if len(found) == 1 and lengths.max() == steps else []
        if not steps or len(found) != steps or any(flags.size % sequences for flags, *_ in found):
            return []
        # A search goes on for a sequence until all its hypotheses have ended.
        ended = numpy.logical_or.accumulate([flags.reshape(sequences, -1).all(1) for flags, *_ in found])
        return [numpy.ones(sequences, bool), *~ended[:-1]]
