"""Layers with variables, and layers that hold other layers."""

from shapeguard.returnn.corpus.given import FOUR, IMAGE, MASK, PROJECTED
from shapeguard.returnn.corpus.sample import (
    ALONE,
    FEW,
    FRAMEWISE,
    ONE_TIME_AXIS,
    SEQUENCE,
    LayerOptions,
    layer,
    linear,
    sample,
)

_BLOCK = {
    "hidden": layer("linear", "data", activation="relu", n_out=8),
    "output": layer("combine", ["data", "hidden"], kind="add"),
}
_LINEAR = linear(4)
_MASKED = {**MASK, "masked": layer("masked_computation", mask="mask", unit=layer("copy", "data"))}
_STATE = {"state": layer("variable", None, shape=(8,), add_batch_axis=False, trainable=False)}
_SLICE = layer("slice", axis="F", slice_end=4)
_SUBNETWORK = layer("subnetwork", subnetwork=_BLOCK)
_PROJECTION = linear(4, "data")
_LSTM = layer("rec", "data", unit="nativelstm2", n_out=4)
_CONCATENATION = {"output": layer("copy", ["data:0", "data:1"])}
_STRIDED: LayerOptions = {"filter_size": (3,), "strides": 2, "padding": "valid", "n_out": 4}
_VALID_2D: LayerOptions = {"filter_size": (3, 2), "padding": "valid", "n_out": 6}
_SAME_2D: LayerOptions = {"filter_size": (3, 3), "padding": "same", "n_out": 4}


def _in_training(then: LayerOptions, otherwise: LayerOptions) -> LayerOptions:
    flag = {"training": layer("train_flag", None)}
    return {"condition": "training", "true_layer": then, "false_layer": otherwise, "given": flag}


SAMPLES = [
    sample("accumulate_mean", ONE_TIME_AXIS, exp_average=0.1),
    sample("batch_norm", FRAMEWISE, masked_time=True, but="loop beam_loop"),
    sample("batch_norm.defaults", FEW),
    sample("cond", FRAMEWISE, [], **_in_training(_LINEAR, _SLICE)),
    sample("cond.subnetwork", FEW, [], **_in_training(_SUBNETWORK, layer("copy"))),
    sample("conv", SEQUENCE, filter_size=(3,), padding="same", n_out=4, activation=None, but="two_dynamic"),
    sample("conv.strided", FEW + " versioned", **_STRIDED, with_bias=True, activation="relu"),
    sample("conv.two_axes", FEW + " time_major", "image", **_VALID_2D, activation=None, given=IMAGE),
    sample("conv.added_feature", FEW, **_SAME_2D, input_add_feature_dim=True, activation=None),
    sample("conv.depthwise", FEW, filter_size=(3,), padding="same", n_out=8, groups=8, activation=None),
    sample(
        "conv.named", "versioned two_dynamic", filter_size=(3,), padding="same", in_spatial_dims=["T"], out_dim=FOUR
    ),
    sample("forward", "plain versioned", activation="tanh", n_out=4),
    sample("hidden", "plain versioned", activation="tanh", n_out=4),
    sample("layer_norm", FRAMEWISE),
    sample("linear", FRAMEWISE + " sparse attention beam", activation="tanh", n_out=4),
    sample("linear.batch_norm", FEW, activation=None, n_out=4, batch_norm=True),
    sample("linear.frozen", "plain loop", activation=None, n_out=4, trainable=False),
    sample("linear.shared", "plain loop", activation=None, n_out=8, reuse_params="y", given=PROJECTED),
    sample("linear.transposed", "plain sparse", activation=None, n_out=4, with_bias=False, use_transposed_weights=True),
    sample(
        "masked_computation",
        SEQUENCE + " loop beam_loop",
        mask="mask",
        unit=_PROJECTION,
        given=MASK,
        but="two_dynamic attention",
    ),
    sample("masked_computation.lstm", "plain loop", mask="mask", unit=_LSTM, given=MASK),
    sample("norm", FRAMEWISE, axes="F"),
    sample("norm.time", FEW, axes="T"),
    sample("softmax", FRAMEWISE, target="classes"),
    sample("softmax.ctc", FEW, target="classes", loss="ctc"),
    sample("subnetwork", FRAMEWISE, subnetwork=_BLOCK),
    sample("subnetwork.nested", FEW + " loop", subnetwork={"output": layer("subnetwork", "data", subnetwork=_BLOCK)}),
    sample("subnetwork.two_sources", FEW, ["x", "y"], concat_sources=False, subnetwork=_CONCATENATION, given=PROJECTED),
    sample("transposed_conv", SEQUENCE, filter_size=(2,), n_out=4, activation=None, but="two_dynamic"),
    sample("transposed_conv.valid", FEW, filter_size=(3,), strides=(2,), padding="valid", n_out=4, activation=None),
    sample("unmask", "loop beam_loop", "masked", mask="mask", given=_MASKED),
    sample("variable", ALONE, None, shape=(3, 8)),
    sample("variable.with_axes", "plain", None, shape=(8,), add_batch_axis=True, add_time_axis=True),
    sample("variable.frozen", "plain", None, shape=(), dtype="int32", trainable=False, init=0),
    sample("variable_assign", ALONE, None, var="state", value="state", given=_STATE, but="loop"),
    sample("variable_read", ALONE, None, var="state", given=_STATE),
]
