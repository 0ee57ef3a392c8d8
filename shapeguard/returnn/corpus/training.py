"""Net dicts that train: samples of losses and optimizers, and the layers' samples between weights and a loss."""

from collections.abc import Iterator
from typing import Any

from shapeguard.returnn.corpus.given import BEST
from shapeguard.returnn.corpus.layers import SAMPLES
from shapeguard.returnn.corpus.sample import layer, linear
from shapeguard.returnn.corpus.situations import SITUATIONS, Net

# The samples whose gradient RETURNN has a hand in: through masks, gathers, loops or gradients of its own.
_TRAINED = """activation.softmax batch_norm cond conv.strided ctc_loss cumsum dot.over_time
dropout fold gather gather_nd gating layer_norm linear.shared masked_computation math_norm.time norm.time pad pool
postfix_in_time rec rec.net rec.with_zoneout reduce reduce.keep_dims reduce_out repeat.by_layer resize scaled_grad
scatter_nd self_attention self_attention.causal seq_len_mask shift_axis slice_nd softmax_over_spatial
sparse_softmax_cross_entropy_with_logits switch synthetic_gradient tikhonov_regularization time_chunking top_k
transposed_conv window""".split()  # noqa: SIM905


def _loss(name: str, activation: str | None = None, target: str | None = "classes", **options: Any) -> Net:
    output = layer("linear", "hidden", activation=activation, loss=name, loss_opts=options)
    # CTC wants a further output for its blank.
    size = {"n_out": 6 if name == "ctc" else 5 if target in ("classes", None) else 8}
    return {"hidden": linear(8), "output": {**output, **size, **({"target": target} if target else {})}}


_CROSS_ENTROPY = _loss("ce", "softmax")
_CHANCES = {"chances": layer("activation", activation="sigmoid")}
_LOSSES: dict[str, Net] = {
    "ce": _CROSS_ENTROPY,
    "ce.smoothed": _loss("ce", "softmax", label_smoothing=0.1, use_normalized_loss=True, scale=0.3),
    "ce.focal": _loss("ce", "softmax", focal_loss_factor=2.0),
    "ce.dense": {**_CHANCES, **_loss("ce", "softmax", "layer:chances")},
    "ce.of_layer": {**BEST, **_loss("ce", "softmax", "layer:best")},
    "bin_ce": {**_CHANCES, **_loss("bin_ce", None, "layer:chances")},
    "generic_ce": _loss("generic_ce", "sigmoid"),
    "ctc": _loss("ctc", "softmax"),
    "ctc.native": _loss("ctc", "softmax", use_native=True, beam_width=1),
    "l1": _loss("l1", None, "data"),
    "mean_l1": _loss("mean_l1", None, "data"),
    "mse": _loss("mse", None, "data"),
    "as_is": _loss("as_is", "square", None),
    "edit_distance": {
        **_CROSS_ENTROPY,
        "errors": layer("reduce", "output", mode="argmax", axes="F", loss="edit_distance", target="classes"),
    },
    "constraints": {**_CROSS_ENTROPY, "hidden": {**linear(9), "L2": 0.01, "spatial_smoothing": 0.1}},
}
_DECAYED = {**_CROSS_ENTROPY, "hidden": {**linear(8), "L2": 0.01}}
_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adam": {"optimizer": {"class": "adam"}, "gradient_clip_global_norm": 5.0},
    "nadam": {"optimizer": {"class": "nadam"}, "gradient_nan_inf_filter": True, "accum_grad_multiple_step": 2},
    "momentum": {"optimizer": {"class": "momentum", "momentum": 0.9}, "gradient_clip": 1.0, "gradient_noise": 0.1},
    "decoupled": {"optimizer": {"class": "adam"}, "decouple_constraints": True},
}


def texts() -> Iterator[tuple[str, str]]:
    plain = SITUATIONS["plain"]
    for name, layers in _LOSSES.items():
        loss, _, variant = name.partition(".")
        for situation in ("plain", "versioned"):
            yield f"losses/{loss}@{variant}{'.' * bool(variant)}{situation}", SITUATIONS[situation].config(layers)
    for name, settings in _OPTIMIZERS.items():
        yield f"optimizers/{name}@plain", plain.config(_DECAYED, learning_rate=0.01, **settings)
    energy = layer("eval", "layer", eval="source(0) * source(0) + source(0)", loss="as_is")
    for sample in SAMPLES:
        if f"{sample.layer_class}.{sample.variant}".rstrip(".") in _TRAINED:
            yield (
                sample.config_name("trained"),
                plain.config({**sample.layers, "x": linear(8, "data"), "energy": energy}),
            )
