"""Reads what Keras writes with `save_weights`. It finds a variable by its place in a layer, and not by its name."""

from __future__ import annotations

import os
import tempfile
from typing import Any, Iterator, Mapping

import numpy

from ... import failure
from ...numerics import fingerprint
from ...protocol.snapshot import Measurement, NotRun


def measure(model: Any, arrays: Mapping[str, Any], owners: Mapping[str, str], step: str) -> list[Measurement]:
    """Return for each key of the file which of the model's `arrays` it holds. A layer alone cannot be saved."""
    if not hasattr(model, "save_weights"):
        return []
    path = os.path.join(tempfile.mkdtemp(), "model.weights.h5")
    try:
        with failure.config_code():
            model.save_weights(path)
    except failure.ConfigFailure as failed:
        return [Measurement(step, "params", "save_weights", not_run=NotRun("fails", failure.summary(failed.error)))]
    import h5py

    names = {numpy.asarray(array).tobytes(): name for name, array in arrays.items()}
    with h5py.File(path) as file:
        stored = {key: numpy.asarray(item[()]) for key, item in _datasets(file) if not key.startswith("/optimizer")}
    return [
        Measurement(owners.get(names.get(array.tobytes(), ""), step), "params", key[1:], values=_values(array))
        for key, array in stored.items()
    ]


def _datasets(group: Any) -> Iterator[tuple[str, Any]]:
    for item in group.values():
        yield from _datasets(item) if hasattr(item, "values") else [(item.name, item)]


def _values(array: Any) -> Any:
    # h5py keeps bfloat16 as opaque bytes.
    return fingerprint.of_variable(array if array.dtype.kind in "biufc" else numpy.frombuffer(array.tobytes(), "u1"))
