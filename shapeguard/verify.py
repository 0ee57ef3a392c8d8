"""A check on a tensor's dims that names only those that an operation works on. It imports no framework."""

from collections.abc import Iterable, Sequence
from typing import Any

_ANY: Any = object()


class OutShapeError(AssertionError):
    """An output's dims, or its feature or time dim, do not match its inputs and its signature."""

    def __init__(self, message: str, missing: Sequence[Any] = (), unexpected: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.missing = list(missing)
        self.unexpected = list(unexpected)


def verify_out_shape(
    output: Any,
    inputs: Any = (),
    input_dims: Any = (),
    output_dims: Any = (),
    *,
    feature_dim: Any = _ANY,
    time_dim: Any = _ANY,
) -> None:
    """Raise `OutShapeError` unless `output` has the dims of `inputs`, less `input_dims`, plus `output_dims`.

    Tensors are RETURNN's `Data` or `Tensor`, and each argument but `output` is one item or several. Order plays no
    part. A sparse dim counts as a dim, and one that a tensor has twice counts twice. `feature_dim` and `time_dim` name
    the dim that must have the role, or are None if none may have it.
    """
    expected: list[Any] = []
    for tensor in _several(inputs):
        expected += _subtract(_dims(tensor), expected)
    name = getattr(output, "name", "the output")
    consumed = _several(input_dims)
    if unknown := _subtract(consumed, expected):
        raise OutShapeError(f"{name}: input_dims has {_named(unknown)}, but the inputs have {_named(expected)}")
    expected = _subtract(expected, consumed) + _several(output_dims)
    actual = _dims(output)
    missing, unexpected = _subtract(expected, actual), _subtract(actual, expected)
    if missing or unexpected:
        faults = [f"{what} {_named(dims)}" for what, dims in (("missing", missing), ("unexpected", unexpected)) if dims]
        raise OutShapeError(f"{name}: {'; '.join(faults)}. It has {_named(actual)}", missing, unexpected)
    for role, wanted, found in (
        ("feature", feature_dim, _feature_dim(output)),
        ("time", time_dim, _at(output, output.time_dim_axis)),
    ):
        if wanted is not _ANY and wanted is not found and not _same(wanted, found):
            missing, unexpected = ([] if dim is None else [dim] for dim in (wanted, found))
            message = f"{name}: the {role} dim is {_named(unexpected)}, and should be {_named(missing)}"
            raise OutShapeError(message, missing, unexpected)


def _several(items: Any) -> list[Any]:
    is_one = hasattr(items, "batch_shape") or hasattr(items, "dimension")
    return [items] if is_one else list(items or ())


def _axes(tensor: Any) -> list[Any]:
    return list(tensor.dim_tags if hasattr(tensor, "dim_tags") else tensor.get_batch_shape_dim_tags())


def _dims(tensor: Any) -> list[Any]:
    sparse = getattr(tensor, "sparse_dim", None)
    return _axes(tensor) if sparse is None else [*_axes(tensor), sparse]


def _at(tensor: Any, axis: int | None) -> Any:
    return None if axis is None else _axes(tensor)[axis]


def _feature_dim(tensor: Any) -> Any:
    sparse = getattr(tensor, "sparse_dim", None)
    return _at(tensor, tensor.feature_dim_axis) if sparse is None else sparse


def _subtract(dims: Iterable[Any], others: Iterable[Any]) -> list[Any]:
    """Return `dims` with one occurrence removed for each of the `others`."""
    left = list(dims)
    for other in others:
        index = next((index for index, dim in enumerate(left) if _same(dim, other)), None)
        if index is not None:
            del left[index]
    return left


def _same(one: Any, other: Any) -> bool:
    if one is None or other is None:
        return False
    batches = [dim.kind == dim.Types.Batch for dim in (one, other)]
    if any(batches):
        # A batch dim with a beam counts as the same as one without.
        return all(batches)
    # Until dims had arithmetic, layers made the tags of static dims anew, and only their sizes tell.
    if not hasattr(one, "derived_from_op") and one.dyn_size is None and other.dyn_size is None:
        return bool(one.dimension == other.dimension)
    return one.get_same_base() is other.get_same_base() or bool(one == other)


def _named(dims: Iterable[Any]) -> str:
    return ", ".join(map(repr, dims)) or "none"
