"""The laws that build a layer again: on permuted inputs, on inputs with a further dim, and with a wrong size."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

from ....frameworks.tensorflow import draws, graph
from ....protocol.messages import Trial, VariantValues
from ....protocol.snapshot import NotRun, Values
from ...returnn import eras
from ...returnn.trials import NotTried, violated
from .rebuilder import LayerRebuilder, Rejected, Variant

_ORDERS: list[Callable[[int, list[int]], list[int]]] = [
    lambda index, axes: axes[::-1],
    lambda index, axes: axes[1:2] + axes[:1] + axes[2:],
    lambda index, axes: axes[:1] + axes[1:][-1:] + axes[1:-1],
    # Inputs that differ from each other.
    lambda index, axes: axes if index else axes[::-1],
]


def axis_order(rebuilder: LayerRebuilder) -> Trial:
    control = rebuilder.control()
    ranks = [list(range(item.output.batch_ndim)) for item in rebuilder.inputs]
    layouts = [[order(index, axes) for index, axes in enumerate(ranks)] for order in _ORDERS]
    layouts = [layout for index, layout in enumerate(layouts) if layout != ranks and layout not in layouts[:index]]
    if not layouts:
        raise NotTried("it has no input with two axes")
    variants = [control]
    for layout in layouts:
        try:
            variant = rebuilder.build(functools.partial(_permuted, layout))
        except Rejected as error:
            return violated("it rejects its inputs in another order", control.result, str(error), _remedy(rebuilder))
        fault = _difference(control, variant, []) or ("roles" if control.roles != variant.roles else None)
        if fault:
            message = f"its {fault} depend on the order of its inputs' axes"
            return violated(message, control.result, variant.result, _remedy(rebuilder))
        variants.append(variant)
    rebuilder.permutations = variants
    return Trial("holds")


def axis_order_with_values(rebuilder: LayerRebuilder, fingerprints: Sequence[Values | NotRun], may_vary: bool) -> Trial:
    """Check that every permutation runs, and hand their fingerprints to the host to compare."""
    control, dtype = rebuilder.control(), str(rebuilder.layer.output.dtype)
    if isinstance(fingerprints[0], NotRun) or (may_vary and draws.may_vary(graph.ops_in_scope(control.layer.name))):
        return Trial("not_tried", "it holds for the shapes, but the layer could not be run, or draws numbers")
    ran = []
    for variant, found in zip(rebuilder.permutations, fingerprints):
        if isinstance(found, Values):
            ran.append(VariantValues(variant.given, dtype, found))
        elif found.why == "fails":
            results = f"{control.given} runs", f"{variant.given} {found}"
            return violated("it cannot run with its inputs in another order", *results, _remedy(rebuilder))
    if len(ran) < len(fingerprints):
        return Trial("not_tried", "it holds for the shapes, but a variant could not be run")
    return Trial("holds", remedy=_remedy(rebuilder), variants=tuple(ran))


def _permuted(layout: list[list[int]], index: int, data: Any) -> Any:
    order = layout[index]
    if order == sorted(order):
        return data
    moved, places = data, sorted(order)
    for place, axis in enumerate(order):
        moved = moved.copy_move_axis(places.index(axis), place)
        places.insert(place, places.pop(places.index(axis)))
    return _with_roles(moved, data, order.index)


def _with_roles(data: Any, original: Any, place: Callable[[int], int]) -> Any:
    for role in ("time_dim_axis", "feature_dim_axis"):
        axis = getattr(original, role)
        if getattr(data, role) != (wanted := None if axis is None else place(axis)):
            setattr(data, role, wanted)
    return data


def unrelated_dims(rebuilder: LayerRebuilder) -> Trial:
    control = rebuilder.control()
    batched = [item.output for item in rebuilder.inputs if item.output.batch_dim_axis is not None]
    if not batched or "B" not in control.dims:
        raise NotTried("no batch dim passes through it")
    taken = {size for data in (*batched, control.layer.output) for size in data.batch_shape}
    size = next(size for size in range(11, 1 << 20) if size not in taken)
    # A batch that is packed or merged has no sequences for a dynamic dim to give the lengths of.
    is_plain = all(part.startswith(("B", "beam")) for data in batched for part in eras.batch_parts(data) or ())
    for kind, static in (("static", True), ("dynamic", False))[: 1 + is_plain]:
        further = eras.FurtherDim(size, static)
        try:
            variant = rebuilder.build(functools.partial(_extended, further))
        except Rejected as error:
            return violated(f"it rejects a further {kind} dim", control.result, str(error), _remedy(rebuilder))
        if not graph.reads_values(variant.layer.output.placeholder, [data.placeholder for data in variant.inputs]):
            raise NotTried("it reads only the sizes or the state of its inputs")
        extra = rebuilder.dims_of(further.example)[further.axis]
        if fault := _difference(control, variant, [extra]):
            effect = "does not pass through it" if fault == "dims" else f"alters its {fault}"
            return violated(f"a further {kind} dim {effect}", control.result, variant.result, _remedy(rebuilder))
    return Trial("holds")


def _extended(further: eras.FurtherDim, index: int, data: Any) -> Any:
    """Add the further dim where it takes no role by default: last, or before a feature axis that is last."""
    if data.batch_dim_axis is None:
        return data
    axis = data.batch_ndim - (data.feature_dim_axis == data.batch_ndim - 1)
    return _with_roles(further.added(data, axis), data, lambda old: old + (old >= axis))


def _difference(control: Variant, variant: Variant, extra: list[str]) -> str | None:
    """Name what differs between two variants, apart from the order of axes and the `extra` dims of the second."""
    if sorted(control.dims + extra) != sorted(variant.dims):
        return "dims"
    if control.variables != variant.variables:
        return "variables"
    return None if variant.type._replace(shape=control.type.shape) == control.type else "dtype, sparse dim or beam"


def out_type(rebuilder: LayerRebuilder) -> Trial:
    control = rebuilder.control()
    data = control.layer.output
    wrong = 3 + max(size or 0 for size in (data.dim, *data.batch_shape))
    plain = {key: value for key, value in rebuilder.options.items() if key not in ("n_out", "out_dim", "out_type")}
    given = rebuilder.options.get("out_type")
    given = {key: given[key] for key in ("dtype", "sparse") if key in given} if isinstance(given, dict) else {}
    handling = {}
    for option, value in (("n_out", wrong), ("out_type", {**given, "dim": wrong})):
        try:
            variant = rebuilder.build(options={**plain, option: value})
            handling[option] = "applies" if variant.layer.output.dim == wrong else "ignores"
        except Rejected:
            handling[option] = "checks"
    ignored = [option for option in handling if handling[option] == "ignores"]
    if not ignored:
        return Trial("holds", handling=handling)
    results = f"asked for: size {wrong}", f"built: {control.type}"
    remedy = "do not rely on it; check the dims with out_shape or verify_out_shape"
    return Trial("violated", f"it ignores an {' or an '.join(ignored)} that does not fit", results, remedy, handling)


def _remedy(rebuilder: LayerRebuilder) -> str | None:
    options, layer_class = rebuilder.options, rebuilder.layer.layer_class
    if layer_class in ("conv", "pool", "transposed_conv", "stft", "istft") and not options.get("in_spatial_dims"):
        return "set in_spatial_dims"
    if isinstance(options.get("out_type"), dict) and options["out_type"].keys() & {"shape", "dim_tags", "dims"}:
        return "leave the shape out of out_type"
    if layer_class == "eval":
        return "find the axes by their dims, with source(0, as_data=True)"
    for key in ("axis", "axes", "red1", "red2", "var1", "var2", "reduce"):
        value = options.get(key)
        for axis in value if isinstance(value, (list, tuple)) else [value]:
            if isinstance(axis, int) or (
                isinstance(axis, str) and axis.lower().startswith(("s:", "static", "spatial", "dyn", "except"))
            ):
                return f'name the dims in {key}, as with "T", "F", "dim:N" or a dim tag, and not their places'
    if layer_class == "merge_dims" and not options.get("keep_order"):
        return "set keep_order"
    return None
