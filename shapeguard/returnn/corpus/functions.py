"""Samples of the frontend's functions, and of modules and optimizers in training.

Each gets a projection of the data, and its floats go into a loss, so that its backward pass runs too.
"""

from collections.abc import Iterator

from shapeguard.returnn.corpus.situations import NEWEST_BEHAVIOR_VERSION

_CONFIG = """#!returnn.py
import returnn.frontend as rf
from returnn.tensor import Dim, Tensor, batch_dim

backend = "torch"
{settings}
time, steps = Dim(None, name="time"), Dim(None, name="steps")
features, out, classes = Dim(8, name="features"), Dim(6, name="out"), Dim(5, name="classes")
two, three, four, six = (Dim(number, name=f"size{{number}}") for number in (2, 3, 4, 6))
heads = dict(proj_dim=out, key_dim_total=Dim(8, name="keys"), value_dim_total=Dim(4, name="values"), num_heads=2)
extern_data = {{
    "data": {{"dims": (batch_dim, time, features), "dtype": "float32", "feature_dim_axis": 2}},
    "classes": {{"dims": (batch_dim, steps), "dtype": "int32", "sparse_dim": classes}},
}}


class Sample(rf.Module):
    def __init__(self):
        super().__init__()
        {make}

    def __call__(self, x, y, labels):
        {given}
        return {call}


class Model(rf.Module):
    def __init__(self):
        super().__init__()
        self.x, self.y, self.sample = rf.Linear(features, features), rf.Linear(features, features), Sample()


def get_model(**_):
    return Model()


def floats_in(result):
    if isinstance(result, (dict, list, tuple)):
        return [item for part in (result.values() if isinstance(result, dict) else result) for item in floats_in(part)]
    return [rf.cast(result, "float32")] if isinstance(result, Tensor) and "float" in result.dtype else []


def train_step(*, model, extern_data, **_):
    x = model.x(extern_data["data"])
    total = 0.0
    for item in floats_in(model.sample(x, model.y(extern_data["data"]), extern_data["classes"])) or [x]:
        total += rf.reduce_sum(item * item + item, axis=item.dims) if item.dims else item
    total.mark_as_loss("energy")
"""
_BEST = "best = rf.reduce_argmax(x, axis=features)"
_MASK = "mask = (rf.reduce_max(y, axis=features) > 1.0) & rf.sequence_mask([batch_dim, time])"
_POSITIVE = "x = rf.sigmoid(x) + 0.1"
_IMAGE = "x = rf.split_dims(x, axis=features, dims=(four, two))"
_VOLUME = f"{_IMAGE}; x = rf.expand_dim(x, three)"
_CTC = "logits=x, targets=labels, input_spatial_dim=time, targets_spatial_dim=steps, blank_index=7"
_INTO_FEATURES = "indices=best, indices_dim=time"
_AUDIO = "audio, samples = rf.merge_dims(x, dims=(time, features))"
_FILTERS = "in_dim=features, out_dim=out, in_spatial_dims=[time], filter=self.filter, filter_size=[three]"
_DECODERS = "from returnn.frontend.decoder import transformer"
_PLAIN, _OVER_TIME = "self.layer(x)", "self.layer(x, axis=time)"
_DECODE = "self.layer(labels, spatial_dim=steps, state=self.layer.default_initial_state(batch_dims=[batch_dim]))"


def _each(arguments: str, names: str) -> str:
    """Write a dict of the results of several functions. They are old enough to be in a revision together."""
    return "{" + ", ".join(f"{name!r}: rf.{name}({arguments})" for name in names.split()) + "}"


def _sample(call: str, given: str = "pass", make: str = "pass", settings: str = "") -> dict[str, str]:
    return {"call": call, "given": given, "make": make, "settings": settings}


def _module(make: str, call: str = _PLAIN, given: str = "pass", settings: str = "") -> dict[str, str]:
    return _sample(call, given, f"self.layer = {make}", settings)


def _trained_with(optimizer: str, *settings: str) -> dict[str, str]:
    return _module(
        "rf.LayerNorm(features)", settings="\n".join([f"optimizer = {optimizer}", "learning_rate = 0.01", *settings])
    )


# By `FAMILY@VARIANT`.
_SAMPLES = {
    "math@activations": _sample(_each("x", "elu gelu log_sigmoid relu selu sigmoid silu swish tanh")),
    "math@pointwise": _sample(_each("x", "abs ceil cos exp expm1 floor identity neg round sin square")),
    "math@positive": _sample(_each("x", "log log1p reciprocal rsqrt safe_log sqrt"), _POSITIVE),
    "math@arithmetic": _sample(_each("y, x", "add maximum minimum mul squared_difference sub true_divide"), _POSITIVE),
    "math@power": _sample(
        "rf.pow(x, y), rf.combine(x, '-', y), rf.combine_bc(x, '*', rf.cast(labels, 'float32'))", _POSITIVE
    ),
    "math@integers": _sample(_each("best - 3, 3", "ceil_divide floor_divide mod"), _BEST),
    "math@comparisons": _sample(_each("best, 3", "equal greater greater_equal less less_equal not_equal"), _BEST),
    "math@logic": _sample(
        _each("x > 0, rf.compare(x, '<', y)", "logical_and logical_or opt_logical_and opt_logical_or")
    ),
    "math@selection": _sample("rf.where(rf.logical_not(x > y), x, 0.5), rf.compare_bc(best, '<', labels)", _BEST),
    "math@finite": _sample(_each("rf.log(rf.relu(rf.stop_gradient(x)))", "is_finite is_infinite is_neg_infinite")),
    "math@softmax": _sample("rf.softmax(x, axis=time), rf.log_softmax(x, axis=features)"),
    "math@clip": _sample("rf.clip_by_value(x, -0.5, 1.0)"),
    "math@cumsum": _sample("rf.cumsum(x, spatial_dim=time)"),
    "math@gating": _sample("rf.gating(x)"),
    "math@lerp": _sample("rf.lerp(x, y, 0.3)"),
    "math@log_add_exp": _sample("rf.log_add_exp(x, y)"),
    "math@relu_square": _sample("rf.relu_square(x)"),
    "math@matmul": _sample("rf.matmul(x, y, reduce=time, use_mask=False), rf.dot(x, y, reduce=features)"),
    "reduce@time": _sample(
        _each(
            "x, axis=time", "reduce_argmax reduce_argmin reduce_logsumexp reduce_max reduce_mean reduce_min reduce_sum"
        )
    ),
    "reduce@all_axes": _sample(
        _each("x, axis=x.dims", "reduce_logsumexp reduce_max reduce_mean reduce_min reduce_sum")
    ),
    "reduce@booleans": _sample(_each("x > 1.0, axis=time", "reduce_all reduce_any")),
    "reduce@unmasked": _sample("rf.reduce(x, mode='mean', axis=time, use_mask=False)"),
    "reduce@logmeanexp": _sample("rf.reduce_logmeanexp(x, axis=time)"),
    "reduce@out": _sample("rf.reduce_out(x, mode='max', num_pieces=2)"),
    "reduce@top_k": _sample("rf.top_k(x, axis=features, k_dim=three)"),
    "reduce@moments": _sample("rf.moments(x, time), rf.normalize(x, axis=features)"),
    "reduce@running_mean": _module("rf.RunningMean(features, alpha=0.1)"),
    "dims@ranges": _sample(
        "rf.range_over_dim(time), rf.num_elements_of_shape(x.dims), rf.last_frame_position_of_dim(time)"
    ),
    "dims@strided": _sample("rf.range_over_dim_strided(time, stride=3)"),
    "dims@merged": _sample("rf.range_over_merged_dims([time, three])"),
    "dims@linspace": _sample("rf.linspace_over_dim(features) * x"),
    "dims@fraction": _sample("rf.masked_fraction_of_shape([batch_dim, time]) * x"),
    "dims@replace": _sample("rf.replace_dim(x, in_dim=time)"),
    "dims@resize": _sample("rf.replace_dim_v2(x, in_dim=features, out_dim=out)"),
    "dims@more_labels": _sample("rf.set_sparse_dim(labels, classes + 1), rf.cast(labels, 'int64')"),
    "arrays@constants": _sample(
        "rf.zeros([two]), rf.ones([two]), rf.zeros_like(x), rf.ones_like(x), rf.full(dims=[two], fill_value=3), "
        "rf.fill(dims=[two], fill_value=0.5), rf.constant(2.0, dims=[two]), rf.convert_to_tensor(3), rf.copy(x)"
    ),
    "arrays@concat": _sample("rf.concat((x, features), (y, features)), rf.concat_features(x, y)"),
    "arrays@concat_time": _sample("rf.concat((x, time), (y, time), handle_dynamic_dims=True)"),
    "arrays@cum_concat": _sample(
        "rf.cum_concat_step(rf.reduce_max(x, axis=time), prev_accum=rf.expand_dim(rf.reduce_max(y, axis=time), two), "
        "axis=two)"
    ),
    "arrays@split": _sample("rf.split(x, axis=features, out_dims=[two, six])"),
    "arrays@split_dims": _sample("rf.split_dims(x, axis=features, dims=(two, four))"),
    "arrays@merge_dims": _sample("rf.merge_dims(x, dims=(two, four))", _IMAGE),
    "arrays@reshape": _sample("rf.reshape(x, [features], [two, four])"),
    "arrays@expand": _sample("rf.expand_dims(x, [two, three]), rf.squeeze(rf.expand_dim(x, one), one)", "one = Dim(1)"),
    "arrays@non_empty": _sample("rf.expand_make_non_empty(x, axis=time)"),
    "arrays@stack": _sample("rf.stack([x, y])"),
    "arrays@unstack": _sample("rf.unstack(x, axis=two)", _IMAGE),
    "arrays@pad": _sample("rf.pad(x, axes=[time], padding=[(1, 2)], value=0.5)"),
    "arrays@slice": _sample("rf.slice(x, axis=time, start=1), rf.slice(x, axis=features, start=2, size=three)"),
    "arrays@shift": _sample(_each("x, axis=time, pad_value=0.5", "shift_left shift_right")),
    "arrays@reverse": _sample("rf.reverse_sequence(x, axis=time)"),
    "arrays@window": _sample("rf.window(x, spatial_dim=time, window_dim=three, padding='valid', stride=2)"),
    "arrays@repeat": _sample("rf.repeat(x, in_spatial_dim=time, repeats=best % 3)", _BEST),
    "arrays@gather": _sample(
        "rf.gather(x, indices=labels, axis=time, clip_to_valid=True), rf.gather(y, indices=best)", _BEST
    ),
    "arrays@scatter": _sample(f"rf.scatter(rf.reduce_max(y, axis=features), {_INTO_FEATURES})", _BEST),
    "arrays@scatter_filled": _sample(
        f"rf.scatter(rf.reduce_max(y, axis=features), {_INTO_FEATURES}, fill_value=2.0)", _BEST
    ),
    "arrays@scatter_mean": _sample(
        _each(
            f"rf.reduce_max(y, axis=features), {_INTO_FEATURES}",
            "scatter_logmeanexp scatter_logsumexp scatter_mean",
        ),
        _BEST,
    ),
    "arrays@scatter_argmax": _sample(f"rf.scatter_argmax(rf.reduce_max(y, axis=features), {_INTO_FEATURES})", _BEST),
    "arrays@scatter_count": _sample(f"rf.scatter_count({_INTO_FEATURES})", _BEST),
    "arrays@select": _sample(
        "picked, rf.masked_scatter(picked, mask=mask, dims=[time], in_dim=kept)",
        f"{_MASK}; picked, kept = rf.masked_select(x, mask=mask, dims=[time])",
    ),
    "arrays@pack_padded": _sample(
        "flat, rf.pad_packed(flat, in_dim=frames, dims=[batch_dim, time])",
        "flat, frames = rf.pack_padded(x, dims=[batch_dim, time])",
    ),
    "arrays@packed": _module("rf.Linear(features, out)", "rf.unpack(rf.packed_regap(self.layer(rf.pack(x)), 2))"),
    "arrays@sort": _sample(
        "values, rf.search_sorted(values, y, axis=order)", "values, _, order = rf.sort(x, axis=features)"
    ),
    "arrays@one_hot": _sample("rf.one_hot(labels), rf.sparse_to_dense(labels, label_value=0.9, other_value=0.1)"),
    "arrays@top_masks": _sample(
        "rf.top_k_mask(x, axis=features, k=3), rf.top_p_mask(rf.softmax(x, axis=features), axis=features, p=0.6)"
    ),
    "arrays@complex": _sample(
        "rf.complex_as_real(rf.make_complex(x, y)), "
        "rf.abs(rf.real_as_complex(rf.stack([x, y], out_dim=two)[0], pair_dim=two))"
    ),
    "control@cond": _sample("rf.cond(rf.get_run_ctx().train_flag, lambda: x, lambda: y)"),
    "control@scan": _sample(
        "rf.scan(spatial_dim=time, xs=x, initial=first, ys=first.copy_template(), body=lambda frame, "
        "state: (rf.tanh(frame + state),) * 2)",
        "first = rf.reduce_mean(y, axis=time); first.feature_dim = features",
    ),
    "control@while_loop": _sample(
        "rf.while_loop(lambda state: state[0] < 3, lambda state: (state[0] + 1, rf.tanh(state[1]) + y), (rf.zeros((), "
        "dtype='int32'), x))"
    ),
    "control@sequential": _module(
        "rf.Sequential(rf.Linear(features, out), rf.tanh); self.more = rf.ModuleList(rf.Linear(out, two)); "
        "self.scales = rf.ParameterList([rf.Parameter([two])])",
        "rf.sequential(self.layer(x), *self.more) * self.scales[0]",
    ),
    "control@schedule": _module(
        "rf.PiecewiseLinear({-1.0: 0.0, 0.0: 1.0, 2.0: 0.5}); "
        "self.schedule = rf.PiecewiseLinearStepwiseScheduler({0: 0.0, 2000000: 1.0})",
        "self.layer(x) * self.schedule()",
    ),
    "gradients@scaled": _sample("rf.scaled_gradient(x, 0.3), rf.stop_gradient(y) * x"),
    "gradients@shifted": _sample(
        "rf.scaled_gradient_ext(x, scale=0.5, shift=0.1, scale_shift_by_sum_over_axis=features)"
    ),
    "gradients@checkpoint": _sample(
        "hidden * y", "with rf.gradient_checkpoint_scope(): hidden = rf.tanh(rf.dropout(x, 0.1))"
    ),
    "gradients@smoothed": _sample(
        "rf.label_smoothed_log_prob_gradient(rf.log_softmax(x, axis=features), 0.1, axis=features, exclude_labels=[0])"
    ),
    "losses@cross_entropy": _sample(
        "[rf.cross_entropy(estimated=estimated, estimated_type=kind, target=best, axis=features) "
        "for kind, estimated in {'logits': y, 'probs': rf.softmax(y, axis=features), 'log-probs': rf.log_softmax(y, "
        "axis=features)}.items()]",
        _BEST,
    ),
    "losses@smoothing": _sample(
        "rf.cross_entropy(estimated=y, estimated_type='logits', target=rf.label_smoothing(best, 0.1), axis=features), "
        "rf.smooth_one_hot(labels, label_prob=0.8)",
        _BEST,
    ),
    "losses@ctc": _sample(f"rf.ctc_loss({_CTC})"),
    "losses@ctc_greedy": _sample("rf.ctc_greedy_decode(x, in_spatial_dim=time, blank_index=7)"),
    "random@dropout": _sample("rf.dropout(x, 0.1), rf.dropout(y, 0.2, axis=features)"),
    "random@noise": _sample(
        "x + rf.random_normal(x.dims, stddev=0.1), x * rf.random_uniform([batch_dim], minval=0.9, maxval=1.1), "
        "x + rf.random(x.dims, distribution='uniform', bound=0.1), "
        "rf.random_uniform([batch_dim], minval=2, maxval=9, dtype='int32')"
    ),
    "random@truncated": _sample("x + rf.random_truncated_normal(x.dims, mean=0.0, stddev=0.1)"),
    "random@choice": _sample(
        "rf.random_choice_with_replacement([two], probs=rf.softmax(mean, axis=features), axis=features), "
        "rf.random_choice_without_replacement(log_probs=mean, axis=features, num_samples_dim=two)",
        "mean = rf.reduce_mean(x, axis=x.dims[:2])",
    ),
    "random@specaugment": _sample(
        "rf.audio.specaugment(x, spatial_dim=time, feature_dim=features, max_consecutive_spatial_dims=2)"
    ),
    "random@weights": _module(
        "rf.Linear(features, out); rf.weight_dropout(self.layer, 'weight', drop_prob=0.1); "
        "rf.weight_noise(self.layer, 'bias', std=0.1)"
    ),
    "random@attention": _module("rf.SelfAttention(features, **heads, att_dropout=0.2)", _OVER_TIME),
    "signals@stft": _sample("rf.abs(rf.stft(audio, in_spatial_dim=samples, frame_step=4, frame_length=8)[0])", _AUDIO),
    "signals@log_mel": _sample(
        "rf.audio.log_mel_filterbank_from_raw(audio, in_spatial_dim=samples, out_dim=three, sampling_rate=1000, "
        "window_len=0.016)",
        _AUDIO,
    ),
    "convolution@functions": _sample(
        f"rf.conv(x, {_FILTERS}, padding='same', strides=2)", make="self.filter = rf.Parameter([out, features, three])"
    ),
    "convolution@transposed": _sample(
        f"rf.transposed_conv(x, {_FILTERS}, padding='valid')", make="self.filter = rf.Parameter([features, out, three])"
    ),
    "convolution@volume": _module(
        "rf.Conv3d(two, out, 2, padding='same')", "self.layer(x, in_spatial_dims=[time, four, three])", _VOLUME
    ),
    "convolution@transposed_image": _module(
        "rf.TransposedConv2d(two, out, 2, padding='valid')", "self.layer(x, in_spatial_dims=[time, four])", _IMAGE
    ),
    "convolution@transposed_volume": _module(
        "rf.TransposedConv3d(two, out, 2, padding='valid')",
        "self.layer(x, in_spatial_dims=[time, four, three])",
        _VOLUME,
    ),
    "convolution@pool": _sample(
        "rf.pool2d(x, mode='avg', pool_size=2, padding='same', in_spatial_dims=[time, four]), "
        "rf.pool3d(x, mode='max', pool_size=2, padding='same', in_spatial_dims=[time, four, three]), "
        "rf.max_pool(x, pool_size=3, padding='same', in_spatial_dims=[time]), "
        "rf.pool(x, mode='avg', pool_size=2, in_spatial_dims=[four])",
        _VOLUME,
    ),
    "norms@batch": _module("rf.BatchNorm(features, use_mask=True)"),
    "norms@group": _module("rf.GroupNorm(features, num_groups=2)"),
    "norms@group_spatial": _module("rf.GroupNormSpatial(features, num_groups=2)", "self.layer(x, spatial_dim=time)"),
    "norms@normalize": _module("rf.Normalize(param_dims=features)", _OVER_TIME),
    "norms@autocast": _module(
        "rf.Sequential(rf.Linear(features, out), rf.LayerNorm(out), rf.RMSNorm(out))", settings='torch_amp = "bfloat16"'
    ),
    "positions@sinusoidal": _sample("x + rf.sinusoidal_positional_encoding(spatial_dim=time, feat_dim=features)"),
    "positions@of_indices": _sample("rf.sinusoidal_encoding(labels, feat_dim=features)"),
    "positions@relative": _sample(
        "rf.relative_positional_encoding(query_spatial_dim=time, key_value_spatial_dim=time, feat_dim=features)"
    ),
    "positions@learned": _module(
        "rf.LearnedRelativePositionalEncoding(features, clipping=4)",
        "self.layer(query_spatial_dim=time, key_value_spatial_dim=time)",
    ),
    "positions@relative_causal": _module("rf.RelPosCausalSelfAttention(features, **heads)", _OVER_TIME),
    "positions@rotary_causal": _module("rf.RotaryPosCausalSelfAttention(features, **heads)", _OVER_TIME),
    "cross_attention@dot": _sample(
        "rf.dot_attention(rf.reduce_mean(x, axis=time), y, rf.replace_dim(x, in_dim=features)[0], key_dim=features, "
        "axis=time)"
    ),
    "cross_attention@module": _module(
        "rf.CrossAttention(features, features, **heads)",
        "self.layer(rf.reduce_mean(x, axis=time), self.layer.transform_encoder(y, axis=time))",
    ),
    "blocks@conformer": _module(
        "conformer.ConformerEncoderLayer(features, ff_dim=six, num_heads=2, conv_kernel_size=3)",
        "self.layer(x, spatial_dim=time)",
        settings="from returnn.frontend.encoder import conformer",
    ),
    "blocks@conformer_v2": _module(
        "conformer_v2.ConformerEncoderV2(features, num_layers=1, ff_dim=six, num_heads=2, conv_kernel_size=3); "
        "self.front = conformer_v2.ConformerFrontend(features, features, input_layer=None)",
        "self.layer(self.front(x, in_spatial_dim=time)[0], spatial_dim=time)",
        settings="from returnn.frontend.encoder import conformer_v2",
    ),
    "blocks@e_branchformer": _module(
        "e_branchformer.EBranchformerLayer(features, ff_dim=six, num_heads=2, cgmlp_ff_dim=four, cgmlp_conv_kernel=3)",
        "self.layer(x, spatial_dim=time)",
        settings="from returnn.frontend.encoder import e_branchformer",
    ),
    "blocks@transformer_encoder": _module(
        "transformer.TransformerEncoder(classes, features, num_layers=1, num_heads=2)",
        "self.layer(labels, spatial_dim=steps)",
        settings="from returnn.frontend.encoder import transformer",
    ),
    "blocks@language_model": _module(
        "transformer.TransformerDecoder(None, classes, features, num_layers=1, num_heads=2)",
        _DECODE,
        settings=_DECODERS,
    ),
    "blocks@gated": _module("transformer.FeedForwardGated(features, ff_dim=six)", settings=_DECODERS),
    "optimizers@adamw": _trained_with("{'class': 'adamw', 'weight_decay': 0.1}", "gradient_clip_global_norm = 5.0"),
    "optimizers@sgd": _trained_with("{'class': 'sgd', 'momentum': 0.9}", "gradient_clip = 1.0", "gradient_noise = 0.1"),
}
# These take another path through RETURNN at a later behavior_version, and are built at the newest too.
_VERSIONED = {
    *("arrays@pad", "arrays@window", "arrays@scatter_filled", "arrays@scatter_mean", "random@specaugment"),
    *("random@attention", "signals@stft", "convolution@functions", "convolution@transposed", "convolution@pool"),
    *("norms@autocast", "blocks@conformer", "blocks@language_model"),
}


def texts() -> Iterator[tuple[str, str]]:
    for name, sample in _SAMPLES.items():
        yield f"{name}.plain", _CONFIG.format(**sample)
        if name in _VERSIONED:
            settings = f"behavior_version = {NEWEST_BEHAVIOR_VERSION}\n{sample['settings']}"
            yield f"{name}.versioned", _CONFIG.format(**{**sample, "settings": settings})
