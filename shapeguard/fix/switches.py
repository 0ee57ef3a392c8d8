"""The table of RETURNN's behaviour versions, with the edits that keep a model as it was before each.

A row makes an edit only where a build has met what the version is about. For the versions that have no switch,
`NO_SWITCH` says what to do by hand.
"""

import ast
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from shapeguard.core.comparison import Comparison
from shapeguard.core.edits import ArgumentEdit, Edit, SettingEdit
from shapeguard.fix.evidence import Evidence, class_of, pin_options, set_option, substituted, uses_of, value_of
from shapeguard.probe.protocol.inventory import AxisUse, NamedAxis, WrittenLayer

Rule = Callable[[Evidence], Iterable[Edit]]

OPTIMIZER_FLAGS = "adam", "nadam", "adadelta", "adagrad", "rmsprop", "momentum"
"""In the order in which RETURNN looks at them."""
_DOT_AXES = {"red1": -1, "red2": -2, "var1": -2, "var2": -1}
_BATCH_NORM = {
    "momentum": 0.99,
    "update_sample_only_in_training": False,
    "delay_sample_update": False,
    "param_version": 0,
    "masked_time": True,
}


class Switch(NamedTuple):
    version: int
    change: str
    rule: Rule
    prepares: bool = False
    """Whether other rows need a build with its edits."""


def _each_layer(rule: Callable[[WrittenLayer, Evidence], Iterable[Edit]], layer_class: str = "") -> Rule:
    def edits(evidence: Evidence) -> Iterator[Edit]:
        for layer in evidence.layers:
            yield from rule(layer, evidence) if layer_class in ("", class_of(layer)) else ()

    return edits


def _option(layer_class: str, **old_defaults: Any) -> Rule:
    return _each_layer(lambda layer, _: pin_options(layer, old_defaults), layer_class)


def _setting(name: str, old_default: bool) -> Rule:
    return lambda evidence: [SettingEdit(name, repr(old_default))] if name in evidence.version_settings else []


def _arguments(function: str, *names: str) -> Rule:
    return lambda evidence: (
        ArgumentEdit(function, name, call.resolved[name], call.file, call.line, call.is_from_config)
        for call in evidence.calls
        for name in names
        if call.name == function and name in call.resolved
    )


def _source(layer: WrittenLayer, evidence: Evidence) -> Iterable[Edit]:
    # The default pretraining needs a list.
    return pin_options(layer, {"from": ["data"]}) if 1 in layer.rejected_from else ()


def _optimizer(evidence: Evidence) -> Iterator[Edit]:
    values = {name: ast.literal_eval(evidence.settings.get(name, "None")) for name in ("optimizer", *OPTIMIZER_FLAGS)}
    flag = next((name for name in OPTIMIZER_FLAGS if values[name]), None)
    if flag and not values["optimizer"] and evidence.layers:
        decay = {"decay": values[flag]} if flag == "rmsprop" and isinstance(values[flag], float) else {}
        # The class "nadam" is another optimizer than the flag has chosen. `momentum` is still read.
        options = {"class": "NadamKeras" if flag == "nadam" else flag, **decay}
        yield SettingEdit("optimizer", repr(options), None if flag == "momentum" else flag)


def _dot_defaults(layer: WrittenLayer, evidence: Evidence) -> Iterator[Edit]:
    if "auto" not in (value_of(layer, "var1"), value_of(layer, "var2")):
        given = ("red1", "red2") if "reduce" in layer.options else ()
        yield from pin_options(layer, {name: axis for name, axis in _DOT_AXES.items() if name not in given})


def _dot(layer: WrittenLayer, evidence: Evidence) -> Iterator[Edit]:
    yield from _named_axes(3, layer, evidence)
    if value_of(layer, "add_var2_if_empty"):
        yield from set_option(layer, "add_var2_if_empty", False)


def _broadcast(layer: WrittenLayer, evidence: Evidence) -> Iterable[Edit]:
    option = "allow_broadcast_all_sources"
    return pin_options(layer, {option: True}) if 4 in layer.rejected_from and option in layer.defaults else ()


def _forbidding_version(layer: WrittenLayer, use: AxisUse) -> int | None:
    return 3 if class_of(layer) == "dot" and isinstance(ast.literal_eval(use.written), int) else use.rejected_from


def _named_axes(version: int, layer: WrittenLayer, evidence: Evidence) -> Iterator[Edit]:
    """Name the axes in each option that a version is the first to forbid, so that no later one does."""
    for option in dict.fromkeys(use.option for use in layer.axis_uses):
        forbidden = {use.written: first for use in uses_of(layer, option) if (first := _forbidding_version(layer, use))}

        def named(item: Any, option: str = option, forbidden: dict[str, int] = forbidden) -> Any:
            def selected(uses: list[AxisUse]) -> list[NamedAxis]:
                return [axis for use in uses if use.written == repr(item) for axis in use.axes]

            names = evidence.names_in_use(layer, option, selected) if repr(item) in forbidden else None
            return names[0] if names else item

        if min(forbidden.values(), default=None) == version:
            # Version 6 comes between those that forbid axes, and needs them sorted.
            sorts = _merges_in_tensor_order(layer) and option == "axes"
            value = value_of(layer, option)
            yield from _merge_order(layer, evidence) if sorts else set_option(layer, option, substituted(value, named))


def _merges_in_tensor_order(layer: WrittenLayer) -> bool:
    # From version 6 on, a config that builds has its axes in order already.
    return class_of(layer) == "merge_dims" and 6 in layer.rejected_from


def _merge_order(layer: WrittenLayer, evidence: Evidence) -> Iterator[Edit]:
    def merged(uses: list[AxisUse]) -> list[NamedAxis]:
        return sorted({axis for use in uses for axis in use.axes})

    if not _merges_in_tensor_order(layer):
        return
    if value_of(layer, "keep_order") is False:
        yield from set_option(layer, "keep_order", True)
    uses = [use for use in uses_of(layer, "axes") if not use.is_template]
    axes, by_text = value_of(layer, "axes"), {use.written: use.axes for use in uses}
    are_single = isinstance(axes, list | tuple) and all(len(use.axes) < 2 and not use.rejected_from for use in uses)
    if are_single and [axis for item in axes for axis in by_text.get(repr(item), ())] == merged(uses):
        return
    if names := evidence.names_in_use(layer, "axes", merged):
        yield from set_option(layer, "axes", names)


def _spatial_dims(layer: WrittenLayer, evidence: Evidence) -> Iterable[Edit]:
    def spatial(build: WrittenLayer) -> list[NamedAxis]:
        # Outside its loop, a layer has the loop's time axis before its own.
        return [axis for axis in build.inputs[0] if not {"B", "F"} & {*axis.names}][-count:]

    sizes = value_of(layer, "filter_size") or value_of(layer, "pool_size")
    if 8 not in layer.rejected_from or not isinstance(sizes, list | tuple):
        return ()
    made = [value_of(layer, name) for name in ("input_add_feature_dim", "input_split_feature_dim")]
    count = len(sizes) - (value_of(layer, "input_expand_dims") or 0) - sum(map(bool, made))
    names = evidence.names(layer, spatial)
    return pin_options(layer, {"in_spatial_dims": names}) if names else ()


def _conv_bias(layer: WrittenLayer, evidence: Evidence) -> Iterable[Edit]:
    return () if value_of(layer, "bias") else pin_options(layer, {"with_bias": False})


def _batch_norm(layer: WrittenLayer, evidence: Evidence) -> Iterable[Edit]:
    if class_of(layer) == "batch_norm":
        return pin_options(layer, _BATCH_NORM)
    return pin_options(layer, _BATCH_NORM, "batch_norm") if value_of(layer, "batch_norm") else ()


def _zoneout(layer: WrittenLayer, evidence: Evidence) -> Iterable[Edit]:
    has_option = "unit_opts.use_zoneout_output" in layer.defaults
    return pin_options(layer, {"use_zoneout_output": False}, "unit_opts") if has_option else ()


_MASKING = "conv", "transposed_conv", "pool", "stft", "window", "scatter"
_DECODER = "share_embedding", "input_embedding_scale", "input_dropout"
SWITCHES = (
    Switch(1, "needs each layer's source", _each_layer(_source)),
    Switch(2, "needs the setting optimizer", _optimizer),
    Switch(3, "has no default axes for dot", _each_layer(_dot_defaults, "dot"), prepares=True),
    Switch(3, "needs the axes of dot by name", _each_layer(_dot, "dot")),
    Switch(4, "broadcasts all sources only on request", _each_layer(_broadcast)),
    Switch(5, "takes no number for an axis", _each_layer(functools.partial(_named_axes, 5))),
    Switch(6, "merges axes in the order given", _each_layer(_merge_order)),
    Switch(7, "takes no axis by its position", _each_layer(functools.partial(_named_axes, 7))),
    Switch(8, "needs the spatial dims by name", _each_layer(_spatial_dims)),
    Switch(9, "puts the channels first on a GPU", _option("conv", auto_use_channel_first=False)),
    Switch(10, "gives conv a bias", _each_layer(_conv_bias, "conv")),
    Switch(12, "has other defaults for batch norm", _each_layer(_batch_norm)),
    Switch(17, "applies zoneout to the output", _each_layer(_zoneout)),
    Switch(18, "orders the axes of window otherwise", _option("window", _use_opt_dim_order=False)),
    Switch(19, "does not broadcast attention dropout", _setting("rf_att_dropout_broadcast", True)),
    Switch(20, "has other defaults for TransformerDecoder", _arguments("TransformerDecoder", *_DECODER)),
    Switch(21, "pads each sequence at its own end", _option("pad", handle_dynamic_dims=False)),
    Switch(21, "pads each sequence at its own end", _arguments("pad", "handle_dynamic_dims")),
    *(Switch(23, "masks the padding", _setting(f"rf_use_mask_{name}", False)) for name in _MASKING),
    Switch(24, "pads otherwise for a stride", _setting("rf_use_consistent_same_padding", False)),
    Switch(25, "masks the indices of scatter", _setting("rf_scatter_use_fixed_masking", False)),
    Switch(27, "keeps the dtype under autocast", _setting("rf_module_output_keep_dtype", False)),
    Switch(28, "draws SpecAugment's masks for each sequence", _setting("rf_specaugment_num_masks_per_seq", False)),
    Switch(29, "masks the Conformer's batch norm", _setting("rf_conformer_conv_norm_use_mask", False)),
    Switch(30, "has no CTC gradient without an alignment", _setting("tf_native_ctc_zero_infinity", False)),
)
NO_SWITCH = {
    11: "An axis of size 1 is no longer broadcast. Remove it from the source.",
    13: "A loop's output needs the loop's own time dim. Declare the dims of extern_data that are the same.",
    14: "dot tells dims apart by their tags. Give it var1 and var2.",
    15: "Accumulating gradients no longer races with the step's increment. To accept that, set version 15 by hand.",
    16: "Dims are equal only if their tags are. Use one Dim for each, and out_dim in the place of n_out.",
    22: "A Tensor is no longer true. Write `is not None`.",
}


def likely_version(failing: Iterable[Comparison]) -> int | None:
    """Guess which version has made changes that the table's edits leave."""
    kinds = {change.kind for item in failing for change in item.changes if change.level == "change"}
    return 15 if "update" in kinds else None


def not_observed(config_text: str, since: int, until: int) -> Iterator[str]:
    """Yield what the versions change for a config outside its model, where no build looks."""
    if since < 26 <= until and "DistributeFilesDataset" in config_text:
        yield "the datasets (behavior_version 26 mends the sharding of DistributeFilesDataset; see its sharding_fix)"


def edits_for(evidence: Evidence, since: int, until: int, *, prepares: bool = False) -> Iterator[Edit]:
    """Yield the edits for the versions after `since`, at which the builds were made, up to `until`."""
    for switch in SWITCHES:
        if since < switch.version <= until and switch.prepares == prepares:
            reason = f"behavior_version {switch.version} {switch.change}"
            yield from (replace(edit, reason=reason) for edit in switch.rule(evidence))
