"""Loops, attention and search."""

from shapeguard.returnn.corpus.given import LABELS, NEW_TIME, POOLED
from shapeguard.returnn.corpus.sample import FEW, SEQUENCE, LayerOptions, layer, linear, sample

_LSTM = {"lstm": layer("rec", unit="nativelstm2", n_out=4)}
_ZONEOUT = {"zoneout_factor_cell": 0.15, "zoneout_factor_output": 0.05}
_SUM = {
    "total": layer("eval", ["data:source", "prev:total"], eval="source(0) + source(1)", n_out=8),
    "output": layer("copy", "total"),
}
_LOOP = {"loop": layer("rec", unit={**_SUM, "total": {**_SUM["total"], "is_output_layer": True}})}
_WEIGHTS = {"energy": linear(1), "weights": layer("softmax_over_spatial", "energy")}
_TABLE = {"table": layer("edit_distance_table", "output", target="layer:base:data:classes")}
_POSITION = {"position": linear(1)}
_DECODING = "loop beam_loop"
_LOG_PROBS = {"y": layer("linear", activation="log_softmax", n_out=5)}
_STEP_LAYER = {"step": layer(":i", None), "output": layer("cast", "step", dtype="float32")}
_CLASSIFIER = {"output": layer("softmax", "data:source", target="classes", loss="ce")}
_OWN_END = {
    "output": linear(4, ["prev:output", "base:y"]),
    "peak": layer("reduce", "output", mode="max", axes="F"),
    "end": layer("compare", "peak", kind="greater", value=0.0),
}
_STEP_INDEX = {
    "step": layer("cast", ":i", dtype="float32"),
    "output": layer("combine", ["step", "data:source", "prev:output"], kind="add", n_out=8),
}
_LAST = {"loop": layer("rec", unit={**_SUM, "total": {**_SUM["total"], "need_last": True}})}
_HEADS: LayerOptions = {"num_heads": 2, "total_key_dim": 8, "n_out": 4}
_OF_TOTAL: LayerOptions = {"rec_layer": "loop", "sub_layer_name": "total"}

SAMPLES = [
    sample("choice", "loop", "y", target="classes", beam_size=2, given={"y": layer("softmax", n_out=5)}),
    sample("choice.log_prob", "loop", "y", target="classes", beam_size=2, input_type="log_prob", given=_LOG_PROBS),
    sample("choice_get_beam_scores", "beam beam_loop", "output"),
    sample("choice_get_src_beams", "beam beam_loop", "output"),
    sample("concat_attention", _DECODING, base="base:data", base_ctx="base:data"),
    sample("cum_concat", "loop attention", out_spatial_dim=NEW_TIME),
    sample("decide", "plain sparse beam"),
    sample("decide_keep_beam", "plain beam_loop"),
    sample("dot_attention", _DECODING, base="base:data", base_ctx="base:data"),
    sample("edit_distance_table", "beam_loop", "output", target="layer:base:data:classes"),
    sample("gauss_window_attention", _DECODING, "position", base="base:data", window_size=3, given=_POSITION),
    sample("generic_attention", SEQUENCE, None, weights="weights", base="x", given=_WEIGHTS),
    sample("get_last_hidden_state", SEQUENCE, "lstm", n_out=8, given=_LSTM),
    sample("get_last_hidden_state.key", "plain", "lstm", n_out=4, key="c", given=_LSTM),
    sample("get_rec_accumulated", SEQUENCE, "loop", sub_layer="total", given=_LOOP, but="attention"),
    sample("optimal_completions", "beam_loop", "table", target="layer:base:data:classes", given=_TABLE),
    sample("positional_encoding", SEQUENCE + " loop beam_loop", add_to_input=True, but="feature_major attention"),
    sample("positional_encoding.alone", FEW, n_out=4, but="feature_major"),
    sample("rec", SEQUENCE + " sparse loop beam_loop", unit="nativelstm2", n_out=4),
    sample("rec.step_layer", "plain time_major", unit=_STEP_LAYER),
    sample("rec.backwards", "plain", unit="nativelstm2", n_out=4, direction=-1),
    sample("rec.basic_lstm", "plain versioned", unit="basiclstm", n_out=4),
    sample("rec.lstm", "plain versioned", unit="lstm", n_out=4),
    sample("rec.gru", "plain versioned loop", unit="gru", n_out=4),
    sample("rec.standard_lstm", "plain loop", unit="standardlstm", n_out=4),
    sample("rec.zoneout", "plain versioned loop", unit="zoneoutlstm", n_out=4),
    sample("rec.with_zoneout", "plain versioned", unit="zoneoutlstm", n_out=4, unit_opts=_ZONEOUT, since_format=2),
    sample("rec.net", SEQUENCE, unit=_SUM),
    sample("rec.other_target", FEW, target="classes", unit=_CLASSIFIER),
    sample("rec.own_end", "plain versioned", [], max_seq_len=5, include_eos=True, unit=_OWN_END, given=POOLED),
    sample("rec.step_index", "plain time_major", unit=_STEP_INDEX),
    sample("rec_last_output", SEQUENCE, None, **_OF_TOTAL, given=_LAST, but="attention beam"),
    sample("relative_positional_encoding", SEQUENCE + " loop", n_out=4),
    sample("rnn_cell", "plain versioned time_major loop beam_loop", unit="lstmblock", n_out=4),
    sample("rnn_cell.gru", "plain loop", unit="gru", n_out=4, initial_state="var"),
    sample("rnn_cell.layer_norm", "plain loop", unit="layernormvariantslstm", n_out=4),
    sample("self_attention", SEQUENCE, **_HEADS),
    sample("self_attention.causal", "plain loop beam_loop", **_HEADS, attention_left_only=True),
    sample("split_batch_beam", "beam", "y", given={"y": layer("choice_get_beam_scores", "output")}),
    sample("twod_lstm", "plain time_major", ["x", "y"], n_out=4, given=LABELS),
]
