"""Turns recorded calls into the layers of a snapshot."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict, deque
from dataclasses import replace
from typing import Any, Hashable, Iterator, Sequence

import numpy

from ...numerics import fingerprint, seeded
from ...numerics.fingerprint import Padded
from ...protocol.messages import Signature
from ...protocol.snapshot import BATCH, MAIN_BATCH, NO_GRADIENT, Axis, CodePlace, Layer, Measurement, NotRun
from .adapter import CapturedTensor, DimInfo
from .calls import Recorder, TensorRecord
from .model import ROOT, Model

_MOST_SOURCES = 16


class LayerReader:
    """Reads the first pass into layers. Create it right after that, as later passes can change which dims are equal."""

    def __init__(self, model: Model, first: Recorder) -> None:
        self._model, self._records = model, first.records
        self._dim_numbers: dict[Hashable, int] = {}
        self._dims = {name: self._describe(record.steps[0]) for name, record in first.records.items() if record.steps}
        self._with_values: set[str] = set()
        """The layers that only `--values` adds."""
        self._labels: dict[Hashable, str] = {}
        self._dynamic: list[str] = []

    def add_further_results(self, passes: Sequence[Recorder], resized: Recorder) -> set[str]:
        """Add the results that have no layer yet: the later items of growing lists, and those that only eval has.

        `passes` are the first and the one in eval, if there is one. Return the calls whose lists are folded.
        """
        growing = self._growing(resized)
        for recorder in (*passes, resized):
            recorder.fold_lists(growing)
        for records in (recorder.records for recorder in passes[1:]):
            wanted = [
                name for name in records if _is_for_the_step(records[name], records) or name.startswith("output:")
            ]
            for name in (*wanted, *filter(None, (records[name].part_of for name in wanted))):
                self._records.setdefault(name, records[name])
        self._with_values = {name for name, record in self._records.items() if not record.bit}
        # Nothing has followed the data into an output that only eval has. It comes from what the model returns.
        returned = sum(record.bit for record in self._records.values() if _is_for_the_step(record, self._records))
        for name in (name for name in self._with_values if name.startswith("output:")):
            self._records[name].sources = returned
        added = ((name, self._records[name].steps) for name in self._with_values)
        self._dims.update({name: self._describe(steps[0]) for name, steps in sorted(added) if steps})
        return growing

    def _growing(self, resized: Recorder) -> set[str]:
        """Return the calls that take or return a list of tensors which grows with the input."""
        return {_call_of(name) for name in (self._records.keys() ^ resized.records.keys()) - self._with_values}

    def _describe(self, tensor: CapturedTensor) -> list[DimInfo | None]:
        tags = *(tensor.dims or [None] * len(tensor.shape)), tensor.sparse_dim
        dims = (None if tag is None else self._model.adapter.describe_dim(tag) for tag in tags)
        return [dim and dim._replace(key=self._dim_numbers.setdefault(dim.key, len(self._dim_numbers))) for dim in dims]

    def layers(self, resized: Recorder, batch_sizes: tuple[int, int] | None, lists_owners: bool) -> list[Layer]:
        """Return the first pass's layers. `resized` is a pass on a batch of other sizes, which shows dynamic axes.

        With `lists_owners`, a module with variables is a layer even if it is never called.
        """
        # Of a growing list that has not been folded, only the first tensor is kept.
        growing = self._growing(resized)
        kept = {name: item for name, item in self._records.items() if not (item.in_list and _call_of(name) in growing)}
        layers, outputs = {}, _outputs(kept)
        for name, sources, shared in _sources(kept):
            record = kept[name]
            layer = Layer(name, record.layer_class, sources, (), dtype="none", place=_place(record.module_class))
            layers[name] = replace(layer, part_of=record.part_of, is_input=record.is_input, shares_sources=shared)
            if self._model.format > 1:
                caller = None if record.part_of else record.caller
                layers[name] = replace(
                    layers[name], caller=caller, is_output=name in outputs, needs_values=name in self._with_values
                )
            if record.steps:
                layers[name] = self._with_axes(layers[name], record.steps[0], resized.records.get(name), batch_sizes)
        root_class, first_layers = (
            type(self._model.root),
            _first_layers({name: item for name, item in kept.items() if item.bit}),
        )
        root = Layer(ROOT, root_class.__name__, (), (), dtype="none", place=_place(root_class))
        if lists_owners:
            layers = self._with_uncalled_owners(layers, first_layers)
        for variable in self._model.checkpoint:
            owner = layers.get(_owner(variable.name.rpartition(".")[0], first_layers), root)
            layers[owner.name] = replace(owner, variables=(*owner.variables, variable))
        return list(layers.values())

    def _with_uncalled_owners(self, layers: dict[str, Layer], first_layers: dict[str, str]) -> dict[str, Layer]:
        """Add a layer without a tensor for each, as a source of all that its nearest called parent computes."""
        owners: dict[str, Layer] = {}
        modules = dict(self._model.modules)
        for path in dict.fromkeys(variable.name.rpartition(".")[0] for variable in self._model.checkpoint):
            if path and path in modules and path not in first_layers and path not in layers:
                kind, parent = type(modules[path]), _owner(path, first_layers)
                owners[path] = Layer(path, kind.__name__, (), (), dtype="none", caller=parent, place=_place(kind))
        first_layers.update({path: path for path in owners})
        by_parent = defaultdict(list)
        for owner in owners.values():
            by_parent[owner.caller].append(owner.name)
        for name, layer in layers.items():
            if read := by_parent.get(layer.part_of or name):
                layers[name] = replace(layer, sources=tuple(sorted({*layer.sources, *read})))
        return {
            **{name: item for name, item in layers.items() if item.layer_class == "extern_data"},
            **owners,
            **layers,
        }

    def _with_axes(
        self, layer: Layer, tensor: CapturedTensor, resized: TensorRecord | None, batch_sizes: tuple[int, int] | None
    ) -> Layer:
        *dims, sparse = self._dims[layer.name]
        other_shape = tensor.shape
        if resized and resized.steps and len(resized.steps[0].shape) == len(tensor.shape):
            other_shape = resized.steps[0].shape
        axes = []
        for index, (dim, sizes) in enumerate(zip(dims, zip(tensor.shape, other_shape))):
            if dim.is_batch if dim else sizes == batch_sizes:
                axes.append(Axis(None, BATCH))
                continue
            is_static = sizes[0] == sizes[1] and (dim is None or dim.size is not None)
            label = None
            if dim or not is_static:
                # An axis without a tag is taken for the first dim that has its sizes in both passes.
                label = self._labels.setdefault(dim.key if dim else sizes, f"{layer.name}#{index}")
            if label and not is_static:
                self._labels.setdefault(sizes, label)
                if label not in self._dynamic:
                    self._dynamic.append(label)
            axes.append(Axis(sizes[0] if is_static else None, label))
        # Modules have no time axis, so the dynamic dim that occurred first counts as time.
        dynamic = [(self._dynamic.index(dim), index) for index, (_, dim) in enumerate(axes) if dim in self._dynamic]
        return replace(
            layer,
            axes=tuple(axes),
            feature_axis=tensor.feature_axis,
            time_axis=min(dynamic)[1] if dynamic else None,
            dtype=tensor.dtype,
            sparse=Axis(sparse.size, self._labels.setdefault(sparse.key, f"{layer.name}#sparse")) if sparse else None,
            positional=tensor.dims is None,
        )


def _sources(records: dict[str, TensorRecord]) -> Iterator[tuple[str, tuple[str, ...], str | None]]:
    """Yield each layer's name, its sources and its `shares_sources`."""
    names = {record.bit.bit_length(): name for name, record in records.items()}
    kept = sum(record.bit for record in records.values())
    # The latest layers with many sources. There are several where a model has several residual streams.
    recent: deque[tuple[int, str]] = deque(maxlen=16)

    def is_upstream(name: str, sources: int) -> bool:
        """Return whether a layer is among the sources, or is the input of one of them."""
        return any(records[own].bit & sources for own in (name, _call_of(name).rstrip("(")) if own in records)

    for name, record in records.items():
        every = record.sources & kept & ~record.bit
        fitting = (item for item in recent if not item[0] & ~every and is_upstream(item[1], every))
        inherited, shared = max(fitting, default=(0, None))
        if shared:
            recent.remove((inherited, shared))
            recent.append((inherited, shared))
        rest, sources = every & ~inherited, {shared} if shared else set()
        while rest:
            sources.add(names[rest.bit_length()])
            rest ^= 1 << rest.bit_length() - 1
        if shared or len(sources) > _MOST_SOURCES:
            recent.append((every, name))
        yield name, tuple(sorted(sources)), shared


def _outputs(records: dict[str, TensorRecord]) -> set[str]:
    """Return the outputs that the step marks, or if it marks none, the tensors that it gets from the model or keeps.

    Left out are a loss that the model computes itself, and what the step only hands from one submodule to the next.
    """
    if marked := {name for name, item in records.items() if item.layer_class == "output" and not item.caller}:
        return marked
    results = {name: item for name, item in records.items() if _is_for_the_step(item, records)}
    marked_from = functools.reduce(
        operator.or_, (item.sources for item in records.values() if item.layer_class == "loss"), 0
    )
    losses = {
        name
        for name, item in results.items()
        if item.bit & marked_from and (not item.steps[0].shape or item.layer_class.endswith("Loss"))
    }
    handed_on, for_losses = 0, marked_from
    for name, item in records.items():
        if item.is_input and item.part_of not in records:
            is_for_a_loss = name.rpartition("(")[0] in losses
            for_losses |= item.sources if is_for_a_loss else 0
            handed_on |= 0 if is_for_a_loss else item.sources
    between = {
        name
        for name, item in results.items()
        if item.bit & handed_on & ~for_losses and records[item.part_of or name].path
    }
    kept = {name for name, item in records.items() if item.layer_class == "kept" and not item.caller}
    return kept | (results.keys() - between - losses or results.keys() - between)


def _is_for_the_step(record: TensorRecord, records: dict[str, TensorRecord]) -> bool:
    return bool(record.steps and record.caller and record.caller not in records)


def _place(module_class: type | None) -> CodePlace | None:
    return CodePlace(module_class.__module__, module_class.__qualname__) if module_class else None


def _call_of(name: str) -> str:
    """Return what the names of one call's inputs, or of its results, have in common."""
    return name.rpartition("(")[0] + "(" if name[-2:-1].isdigit() and name.endswith(")") else name.partition("[")[0]


def _first_layers(records: dict[str, TensorRecord]) -> dict[str, str]:
    """Return the name of the first layer of each module that was called, by the module's path."""
    return {item.path: name for name, item in reversed(list(records.items())) if item.path is not None}


def _owner(path: str, first_layers: dict[str, str]) -> str:
    """Return the layer that holds a module's variables: its own, or that of its nearest parent that was called."""
    while path and path not in first_layers:
        path = path.rpartition(".")[0]
    return first_layers.get(path, ROOT)


def variable_owners(layers: Sequence[Layer], model: Model) -> dict[str, str]:
    """Return the layer of each variable, also of those that no checkpoint holds."""
    names = {layer.name: layer.name for layer in layers}
    owners = {item.name: _owner(path, names) for path, _, item in model.variables}
    return {**owners, **{variable.name: layer.name for layer in layers for variable in layer.variables}}


def with_values(layers: list[Layer], passes: Sequence[Recorder], model: Model) -> list[Layer]:
    dims = fingerprint.dynamic_dims(layers)
    known_lengths: dict[str | None, Any] = {}
    first_layers = _first_layers(passes[0].records)
    order_dependent: dict[str, list[str]] = {}
    for path, names in model.order_dependent.items():
        order_dependent.setdefault(_owner(path, first_layers), []).extend(names)

    seeds = model.seeds() if model.format > 1 else {}

    def with_fingerprint(layer: Layer) -> Layer:
        layer = seeded.with_seeds(layer, seeds)
        captured = [item.records[layer.name].steps if layer.name in item.records else [] for item in passes]
        if any(tensor.array is None for steps in captured for tensor in steps):
            return replace(layer, not_run=NotRun("hidden", "its tensor is not stored as a plain one"))
        keys, labels = fingerprint.axis_keys(layer, dims), [axis.dim for axis in layer.axes]
        tensors = [[_padded(tensor, keys, labels, known_lengths) for tensor in steps] for steps in captured]
        tensors[0] = tensors[0] or [Padded(numpy.zeros(0), [""])]
        values = fingerprint.of(tensors, in_loop=len(captured[0]) > 1)
        return replace(layer, values=replace(values, seeded=tuple(order_dependent.get(layer.name, ()))))

    return [with_fingerprint(layer) for layer in layers]


def further_values(layers: Sequence[Layer], recorder: Recorder, only_outputs: bool) -> Iterator[Measurement]:
    """Yield the values of the layers that a further pass has reached, other than the inputs."""
    for layer, steps in each_padded(layers, recorder):
        if layer.is_output if only_outputs else layer.layer_class != "extern_data":
            yield Measurement(layer.name, "values", values=fingerprint.of_steps(steps, in_loop=len(steps) > 1))


def backward(layers: Sequence[Layer], recorder: Recorder, batch: str) -> Iterator[Measurement]:
    """Yield the gradients of the layers' tensors, if the pass had any."""
    captured = recorder.backward
    for layer, (tensor, *_) in each_padded(layers, recorder) if captured else ():
        if captured and layer.name in captured.gradients:
            found = Measurement(captured.computed_in[layer.name], "backward", layer.name, batch)
            if captured.gradients[layer.name] is None:
                yield replace(found, not_run=NO_GRADIENT)
            elif (array := recorder.adapter.array_of(captured.gradients[layer.name])) is not None:
                array = array if batch == MAIN_BATCH else fingerprint.thinned(array, layer)
                # The gradient of a packed tensor has other axes than the tensor.
                if array.shape == tensor.array.shape:
                    yield replace(found, values=fingerprint.of_steps([replace(tensor, array=array)]))


def each_padded(layers: Sequence[Layer], recorder: Recorder) -> Iterator[tuple[Layer, list[Padded]]]:
    """Yield the layers that a pass has read, each with its tensor at each step."""
    dims = fingerprint.dynamic_dims(layers)
    known_lengths: dict[str | None, Any] = {}
    for layer in layers:
        steps = recorder.records[layer.name].steps if layer.name in recorder.records else []
        if steps and all(tensor.array is not None for tensor in steps):
            keys = fingerprint.axis_keys(layer, dims)
            yield layer, [_padded(item, keys, _labels(layer, item, known_lengths), known_lengths) for item in steps]


def _labels(layer: Layer, tensor: CapturedTensor, known: dict[str | None, Any]) -> list[str | None]:
    """Return the dim of each axis. A plain one takes a dim of its size, as the main batch cannot tell all apart."""

    def label(axis: Axis, size: int | None) -> str | None:
        if tensor.dims is not None or axis.is_batch or axis.size is not None:
            return axis.dim
        return next((dim for dim in (axis.dim, *known) if dim in known and known[dim].max() == size), None)

    return [label(axis, size) for axis, size in zip(layer.axes, tensor.shape)]


def _padded(tensor: CapturedTensor, keys: list[str], labels: list[str | None], known: dict[str | None, Any]) -> Padded:
    """Attach lengths to a tensor. Those of a tagged dim go into `known`, for the plain axes that have its label."""
    array, lengths = tensor.array, dict(tensor.lengths)
    if array.ndim != len(keys):
        return Padded(array, fingerprint.positional_keys(array.ndim))
    for axis, label in enumerate(labels if BATCH in labels else ()):
        batch = labels.index(BATCH)
        if axis in tensor.lengths and lengths[axis].size == array.shape[batch] == lengths[axis].shape[batch]:
            known.setdefault(label, lengths[axis].ravel())
        elif tensor.dims is None and label in known and known[label].shape == (array.shape[batch],):
            lengths[axis] = fingerprint.along(known[label], batch, array.ndim)
    return Padded(array, keys, lengths)


def signatures(layers: list[Layer]) -> dict[str, Signature]:
    def dims(layer: Layer) -> list[tuple[Hashable, str]]:
        names = [*layer.shape.axis_names(), str(layer.sparseness)]
        return [(axis.dim or axis.size, name) for axis, name in zip((*layer.axes, layer.sparse), names) if axis]

    inputs: dict[str, list[list[tuple[Hashable, str]]]] = {}
    for layer in layers:
        if layer.is_input:
            inputs.setdefault(layer.name.rpartition("(")[0], []).append(dims(layer))
    return {item.name: Signature.between(inputs[item.name], dims(item)) for item in layers if item.name in inputs}
