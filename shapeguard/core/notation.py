"""How shapes and variables are written for people."""

from shapeguard.probe.protocol.snapshot import Failure, Layer, NotRun, Values, Variable

RUNS = "runs"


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


def lengths(item: Values) -> str:
    return "; ".join(", ".join(map(str, axis)) for axis in item.lengths) or "no dynamic axis"


def values(item: Values, telling: int | None = None) -> str:
    """`telling` picks one of the sums, which differs also where the numbers have only changed places."""
    low, mean, high = item.summary
    parts = [f"{item.count} numbers from {low:g} to {high:g}", f"mean {mean:g}"]
    parts += [f"{number} {what}" for number, what in ((item.nan, "NaN"), (item.inf, "infinite")) if number]
    return ", ".join(parts + ([] if telling is None else [f"fingerprint {item.sums[telling]:.6g}"]))


def not_run(item: NotRun) -> str:
    return f"fails when run: {item.detail}" if item.why == "fails" else item.detail
