"""How shapes and variables are written for people."""

from shapeguard.snapshot import Failure, Layer, Variable


def shape(layer: Layer, marked: int | None = None) -> str:
    """As in `[B, T, 40, F=1]`. `?` is a dynamic dim that is not the time axis. `marked` gets a star."""
    parts = []
    for index, axis in enumerate(layer.axes):
        roles = "T" * (index == layer.time_axis) + "F" * (index == layer.feature_axis)
        size = "B" if axis.is_batch else "?" if axis.size is None else str(axis.size)
        part = "T" if (roles, size) == ("T", "?") else f"{roles}={size}" if roles else size
        parts.append(part + "*" * (index == marked))
    return f"[{', '.join(parts)}]"


def sparse(layer: Layer) -> str:
    return f"sparse({layer.sparse.size or '?'})" if layer.sparse else "dense"


def beam(layer: Layer) -> str:
    if not layer.beam:
        return "no beam"
    return f"beam {layer.beam.size}" + (f" of {layer.beam.origin}" if layer.beam.origin else "")


def variable(item: Variable) -> str:
    sizes = ",".join("?" if size is None else str(size) for size in item.shape)
    dtype = "" if item.dtype == "float32" else f" {item.dtype}"
    return f"{item.name} [{sizes}]{dtype}{'' if item.trainable else ' (not trainable)'}"


def failure(item: Failure) -> str:
    return f"layer {item.layer}: {item.error}" if item.layer else item.error
