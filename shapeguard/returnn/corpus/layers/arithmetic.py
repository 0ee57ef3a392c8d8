"""Layers that compute, and have no variables."""

from shapeguard.returnn.corpus.given import BEST, EIGHT, FOUR, IMAGE, LABELS, LENGTHS, MASK, POOLED, PROJECTED
from shapeguard.returnn.corpus.sample import (
    FEW,
    FRAMEWISE,
    ONE_TIME_AXIS,
    SEQUENCE,
    LayerOptions,
    layer,
    linear,
    sample,
)

_SCORES = {"scores": linear(6)}
_MATRIX = {"y": layer("linear", out_dim=EIGHT), "matrix": layer("variable", None, shape=(EIGHT, FOUR))}
_COPIED_SCORES = _SCORES | {"y": layer("copy", "scores")}
_CTC: LayerOptions = {"align_target": "data:classes", "topology": "ctc", "input_type": "log_prob"}
_PEAK = {"peak": layer("reduce", mode="max", axes=("B", "T"))}
_TOTAL = {"y": layer("reduce", mode="sum", axes=("B", "T", "F"))}
_POSTERIORS = {"prob": layer("softmax", target="classes")}
_PROB = {"prob": layer("softmax", n_out=5)}

SAMPLES = [
    sample("activation", FRAMEWISE, activation="relu"),
    sample("activation.softmax", FEW + " versioned", activation="softmax"),
    sample("activation.log_softmax", FEW, activation="log_softmax"),
    sample("batch_softmax", SEQUENCE),
    sample("cast", FRAMEWISE + " sparse", dtype="int64"),
    sample("cast.to_float", "sparse", dtype="float32"),
    sample("combine", FRAMEWISE, ["x", "y"], kind="add", given=PROJECTED),
    sample("combine.broadcast", SEQUENCE, ["y", "x"], kind="mul", given=POOLED),
    sample("combine.two_times", FEW, ["x", "y"], kind="add", given=LABELS),
    sample("combine.integers", "sparse", ["x", "x"], kind="sub"),
    sample("compare", FRAMEWISE + " sparse", value=0),
    sample("compare.two_sources", FEW + " attention", ["x", "y"], kind="less", given=POOLED),
    sample("ctc_loss", ONE_TIME_AXIS, None, logits="scores", targets="data:classes", given=_SCORES),
    sample("cumsum", SEQUENCE + " sparse loop"),
    sample("dot", SEQUENCE, ["x", "y"], red1="F", red2="F", var1="T", var2=None, given=POOLED),
    sample(
        "dot.over_time", FEW + " time_major", ["x", "y"], red1="T", red2="T", var1="F", var2="F", given=_COPIED_SCORES
    ),
    sample("dot.reduce", "versioned loop beam_loop", ["y", "matrix"], reduce=EIGHT, given=_MATRIX),
    sample("dropout", FRAMEWISE, dropout=0.1),
    sample("edit_distance", "sparse", None, a="x", b="data:classes"),
    sample("elemwise_prod", FRAMEWISE, axes="F"),
    sample("eval", FRAMEWISE + " sparse", eval="source(0) * 2"),
    sample("eval.out_type", FEW + " loop", eval="tf.cast(source(0), tf.int32)", out_type={"dtype": "int32"}),
    sample("fast_bw", ONE_TIME_AXIS, "scores", align_target="ctc", align_target_key="classes", given=_SCORES),
    sample("forced_align", ONE_TIME_AXIS, "scores", **_CTC, given=_SCORES),
    sample("framewise_statistics", "plain time_major", "prob", sil_label_idx=0, given=_POSTERIORS),
    sample("gating", FRAMEWISE, activation="tanh"),
    sample("gradient", SEQUENCE, None, y="y", x="x", given=_TOTAL, but="two_dynamic"),
    sample("loss", FRAMEWISE, "prob", loss_="ce", target_="classes", given=_PROB, but="two_dynamic loop beam_loop"),
    sample("math_norm", FRAMEWISE, p=2, axes="F"),
    sample("math_norm.all_axes", "plain", p=2, axes=("B", "T", "F"), since_format=2),
    sample("math_norm.time", FEW, p=1, axes="T", keep_dims=True),
    sample("pool", SEQUENCE, mode="max", pool_size=(2,), padding="same", but="two_dynamic beam"),
    sample("pool.two_axes", FEW + " time_major", "image", mode="avg", pool_size=(1, 2), given=IMAGE),
    sample("pool.channel_first", FEW, mode="max", pool_size=(3,), strides=2, use_channel_first=True),
    sample("pool.named", "versioned two_dynamic", mode="max", pool_size=(2,), in_spatial_dims=["T"]),
    sample("reduce", SEQUENCE, mode="max", axes="T"),
    sample("reduce.all_axes", FEW + " versioned time_major", mode="mean", axes=("B", "T", "F"), since_format=2),
    sample("reduce.all_axes_argmax", "plain", "peak", mode="argmax", axes="F", given=_PEAK, since_format=2),
    sample("reduce.argmax", FRAMEWISE, mode="argmax", axes="F"),
    sample("reduce.batch", FEW, mode="sum", axes=("B", "T")),
    sample("reduce.keep_dims", FEW + " time_major", mode="mean", axes="T", keep_dims=True),
    sample("reduce_out", FRAMEWISE, mode="max", num_pieces=2, but="feature_major"),
    sample("scaled_grad", FRAMEWISE, scale=0.5),
    sample("seq_len_mask", SEQUENCE, mask_value=0.0),
    sample("softmax_over_spatial", SEQUENCE),
    sample("softmax_over_spatial.window", FEW, window_start="lengths", window_size=3, given=LENGTHS),
    sample(
        "sparse_softmax_cross_entropy_with_logits", FRAMEWISE, None, logits="x", targets="best", axis="F", given=BEST
    ),
    sample("switch", FRAMEWISE, None, condition="mask", true_from="x", false_from="y", given=MASK | PROJECTED),
    sample("switch.constant", FEW + " loop", None, condition="mask", true_from="x", false_from=0.0, given=MASK),
    sample("synthetic_gradient", FRAMEWISE, gradient="y", given=PROJECTED),
    sample("tikhonov_regularization", FRAMEWISE),
    sample("weighted_sum", SEQUENCE, axes="F"),
    # These pass their input on, and have only side effects.
    sample("hdf_dump", FEW + " versioned sparse", filename="dump.hdf"),
    sample("image_summary", "two_dynamic"),
    sample("print", FRAMEWISE + " sparse"),
]
