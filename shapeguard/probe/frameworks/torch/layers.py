"""Reads recorded calls into the plain data of a snapshot."""

from __future__ import annotations

from collections import Counter
from typing import Any, Hashable, Sequence

from ...loaders.returnn import eras
from ...numerics import fingerprint
from ...numerics.fingerprint import Padded
from .calls import Recorder, Seen
from .model import ROOT, Model
from .tensors import Taken


class Layout:
    """Made right after the first run, while its dims are as it left them."""

    def __init__(self, first: Recorder) -> None:
        self._seen = first.seen
        numbers: dict[Hashable, int] = {}

        def number(dim: Any) -> int | None:
            return None if dim is None else numbers.setdefault(eras.dim_key(dim), len(numbers))

        self._dims = {
            name: [number(dim) for dim in (*(taken.dims or [None] * len(taken.shape)), taken.sparse_dim)]
            for name, seen in first.seen.items()
            for taken in seen.steps[:1]
        }
        self._labels: dict[Hashable, str] = {}
        self._dynamic: list[str] = []

    def records(self, resized: Recorder, model: Model) -> list[dict[str, Any]]:
        """`resized` is a run on inputs of other sizes, in which the axes that are not static have changed."""
        # A list of tensors that grows with the input is told by its first.
        growing = {_call_of(name) for name in self._seen.keys() ^ resized.seen.keys()}
        kept = {name: seen for name, seen in self._seen.items() if not (seen.in_list and _call_of(name) in growing)}
        batches = tuple(_batch_size(recorder) for recorder in (self._seen, resized.seen))
        records = {}
        for name, seen in kept.items():
            other = resized.seen.get(name)
            records[name] = {
                "name": name,
                "class": seen.layer_class,
                "sources": sorted(source for source in seen.sources if source in kept and source != name),
                "part_of": seen.part_of,
                "is_input": seen.is_input,
                "variables": [],
                **(self._tensor(name, seen.steps[0], other, batches) if seen.steps else _NO_TENSOR),
            }
        holders = holders_of(kept)
        for variable in sorted(model.variables, key=lambda item: item.name):
            holder = holder_of(variable.path, holders)
            idle = {
                "name": ROOT,
                "class": type(model.modules[0][1]).__name__,
                "sources": [],
                "variables": [],
                **_NO_TENSOR,
            }
            records.setdefault(holder, idle)["variables"].append(variable.record())
        return list(records.values())

    def _tensor(self, name: str, taken: Taken, other: Seen | None, batches: tuple[int | None, ...]) -> dict[str, Any]:
        shapes = [item.shape for item in (other.steps[:1] if other else ()) if len(item.shape) == len(taken.shape)]
        axes: list[list[Any]] = []
        for axis, sizes in enumerate(zip(taken.shape, [*shapes, taken.shape][0])):
            dim, key = taken.dims[axis] if taken.dims else None, self._dims[name][axis]
            if sizes == batches if dim is None else dim.is_batch_dim():
                axes.append([None, "B"])
                continue
            is_static = sizes[0] == sizes[1] and (dim is None or dim.dimension is not None)
            # An axis with no tag is taken for the first dim that has its sizes in both runs.
            label = (
                None
                if dim is None and is_static
                else self._labels.setdefault(sizes if dim is None else key, f"{name}#{axis}")
            )
            if not is_static and label:
                self._labels.setdefault(sizes, label)
                self._dynamic += [label] * (label not in self._dynamic)
            axes.append([sizes[0] if is_static else None, label])
        # Modules know no time axis. The dynamic dim that came first stands for it.
        dynamic = [(self._dynamic.index(label), axis) for axis, (_, label) in enumerate(axes) if label in self._dynamic]
        sparse = taken.sparse_dim
        return {
            "axes": axes,
            "feature_axis": taken.feature_axis,
            "time_axis": min(dynamic)[1] if dynamic else None,
            "dtype": taken.dtype,
            "sparse": None
            if sparse is None
            else [sparse.dimension, self._labels.setdefault(self._dims[name][-1], f"{name}#sparse")],
            "positional": taken.dims is None,
        }


_NO_TENSOR: dict[str, Any] = {"axes": [], "dtype": "none"}


def _call_of(name: str) -> str:
    return name.rpartition("(")[0] + "(" if name[-2:-1].isdigit() and name.endswith(")") else name.partition("[")[0]


def _batch_size(seen: dict[str, Seen]) -> int | None:
    tensors = (taken for item in seen.values() for taken in item.steps[:1] if taken.dims)
    return next(
        (size for taken in tensors for dim, size in zip(taken.dims or (), taken.shape) if dim.is_batch_dim()), None
    )


def holders_of(seen: dict[str, Seen]) -> dict[str, str]:
    """For each module that was called, its first layer."""
    return {item.path: name for name, item in reversed(list(seen.items())) if item.path is not None}


def holder_of(path: str, holders: dict[str, str]) -> str:
    """The variables of a module that is never called go to the nearest one around it that is."""
    while path and path not in holders:
        path = path.rpartition(".")[0]
    return holders.get(path, ROOT)


def add_values(records: list[dict[str, Any]], passes: Sequence[Recorder], model: Model) -> None:
    dims = fingerprint.dims_in_order(records)
    # The lengths of a tagged dim also hold for the plain axes that were taken for it.
    known: dict[str, Any] = {}
    holders = holders_of(passes[0].seen)
    turns: dict[str, list[str]] = {}
    for path, names in model.turns.items():
        turns.setdefault(holder_of(path, holders), []).extend(names)
    for record in records:
        found = [item.seen[record["name"]].steps if record["name"] in item.seen else [] for item in passes]
        labels = [label for _, label in record["axes"]]
        if any(taken.array is None for steps in found for taken in steps):
            record["not_run"] = {"why": "hidden", "detail": "its tensor is not stored as a plain one"}
            continue
        keys = (
            [f"axis {axis}" for axis in range(len(labels))]
            if record.get("positional")
            else fingerprint.axis_keys(record, dims)
        )
        tensors = [[_padded(taken, keys, labels, known) for taken in steps] for steps in found]
        tensors[0] = tensors[0] or [Padded(fingerprint.NOTHING, [""])]
        values = fingerprint.of(tensors, in_loop=len(found[0]) > 1)
        record["values"] = {**values, "seeded": turns.get(record["name"], [])}


def _padded(taken: Taken, keys: list[str], labels: list[str], known: dict[str, Any]) -> Padded:
    array = taken.array
    if array.ndim != len(keys):
        return Padded(array, [f"axis {axis}" for axis in range(array.ndim)])
    lengths = dict(taken.lengths)
    for axis, label in enumerate(labels if "B" in labels else ()):
        batch = labels.index("B")
        if axis in taken.lengths and taken.lengths[axis].size == array.shape[batch] == taken.lengths[axis].shape[batch]:
            known.setdefault(label, taken.lengths[axis].ravel())
        elif taken.dims is None and label in known and known[label].shape == (array.shape[batch],):
            lengths[axis] = fingerprint.along(known[label], batch, array.ndim)
    return Padded(array, keys, lengths)


def signatures(records: list[dict[str, Any]]) -> dict[str, list[list[str]]]:
    """For each call, the dims that it consumes and those that it produces."""

    def dims(record: dict[str, Any]) -> dict[Hashable, str]:
        found: dict[Hashable, str] = {}
        taken: Counter[Hashable] = Counter()
        for axis, (size, label) in enumerate([*record["axes"], *filter(None, [record.get("sparse")])]):
            taken[label or size] += 1
            text = "B" if label == "B" else "T" if axis == record.get("time_axis") else str(size or "?")
            text = (
                f"sparse({text})"
                if axis == len(record["axes"])
                else f"F={text}"
                if axis == record.get("feature_axis")
                else text
            )
            found[label or size, taken[label or size]] = text
        return found

    given: dict[str, dict[Hashable, str]] = {}
    for record in records:
        if record.get("is_input"):
            given.setdefault(record["name"].rpartition("(")[0], {}).update(dims(record))
    result = {}
    for record in (record for record in records if record["name"] in given):
        inputs, own = given[record["name"]], dims(record)
        result[record["name"]] = [
            [text for key, text in one.items() if key not in other] for one, other in ((inputs, own), (own, inputs))
        ]
    return result
