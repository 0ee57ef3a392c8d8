"""Samples of the frontend's modules. Each is a config of its own, with and without the newest behavior_version."""

from collections.abc import Iterator

from shapeguard.returnn.corpus.situations import NEWEST_BEHAVIOR_VERSION

_CONFIG = """#!returnn.py
from returnn.tensor import Dim, batch_dim
import returnn.frontend as rf
{imports}
backend = "torch"
{version}
time, steps = Dim(None, name="time"), Dim(None, name="steps")
features, out, classes = Dim(8, name="features"), Dim(6, name="out"), Dim(5, name="classes")
extern_data = {{
    "data": {{"dims": (batch_dim, time, features), "dtype": "float32", "feature_dim_axis": 2}},
    "classes": {{"dims": (batch_dim, steps), "dtype": "int32", "sparse_dim": classes}},
}}


def size(number):
    return Dim(number, name=f"size{{number}}")


class Model(rf.Module):
    def __init__(self):
        super().__init__()
        self.layer = {make}

    def __call__(self, x, labels):
        return {call}


def get_model(**_):
    return Model()


def train_step(*, model, extern_data, **_):
    model(extern_data["data"], extern_data["classes"])


def forward_step(**arguments):
    train_step(**arguments)
"""
_PLAIN = "self.layer(x)"
_ALONG_TIME = "self.layer(x, in_spatial_dim=time)"
_OVER_TIME = "self.layer(x, axis=time)"
_STEPWISE = "self.layer(x, spatial_dim=time, state=self.layer.default_initial_state(batch_dims=[batch_dim]))"
_IMAGE = "rf.expand_dim(x, out), in_spatial_dims=[time, features]"
_HEADS = "proj_dim=out, key_dim_total=size(8), value_dim_total=size(4), num_heads=2"
_CONFORMER = "from returnn.frontend.encoder.conformer import ConformerEncoder, ConformerConvSubsample"
_SUBSAMPLE = "ConformerConvSubsample(features, out_dims=[size(3)], filter_sizes=[(3, 3)], pool_sizes=[(2, 1)])"
_DECODER = "from returnn.frontend.decoder.transformer import TransformerDecoder"

# By `FAMILY@VARIANT`: how the module is made, how it is called, and what that needs imported.
_SAMPLES: dict[str, tuple[str, ...]] = {
    "linear@bias": ("rf.Linear(features, out)", _PLAIN),
    "linear@embedding": ("rf.Embedding(classes, out)", "self.layer(labels)"),
    "conv@same": ("rf.Conv1d(features, out, 3, padding='same')", _ALONG_TIME),
    "conv@strided": ("rf.Conv1d(features, out, 4, padding='same', strides=2)", _ALONG_TIME),
    "conv@grouped": ("rf.Conv1d(features, out, 2, padding='valid', groups=2, dilation_rate=2)", _ALONG_TIME),
    "conv@image": ("rf.Conv2d(out, size(4), (3, 2), padding='same')", f"self.layer({_IMAGE})"),
    "conv@transposed": ("rf.TransposedConv1d(features, out, 3, padding='valid', strides=2)", _ALONG_TIME),
    "pooling@max": ("rf.Functional(rf.max_pool1d)", "self.layer(x, pool_size=2, padding='same', in_spatial_dim=time)"),
    "pooling@mean": ("rf.Functional(rf.pool1d)", "self.layer(x, mode='avg', pool_size=3, in_spatial_dim=time)"),
    "pooling@reduce": ("rf.Functional(rf.reduce_mean)", _OVER_TIME),
    "normalisation@layer": ("rf.LayerNorm(features)", _PLAIN),
    "normalisation@rms": ("rf.RMSNorm(features)", _PLAIN),
    "normalisation@batch": ("rf.BatchNorm(features, use_mask=True)", _PLAIN),
    "normalisation@unmasked": ("rf.BatchNorm(features, use_mask=False)", _PLAIN),
    "lstm@plain": ("rf.LSTM(features, out)", _STEPWISE),
    "lstm@zoneout": ("rf.ZoneoutLSTM(features, out, zoneout_factor_cell=0.15, zoneout_factor_output=0.05)", _STEPWISE),
    "attention@self": (f"rf.SelfAttention(features, {_HEADS})", _OVER_TIME),
    "attention@causal": (f"rf.CausalSelfAttention(features, {_HEADS})", _OVER_TIME),
    "attention@relative": (f"rf.RelPosSelfAttention(features, {_HEADS})", _OVER_TIME),
    "attention@rotary": (f"rf.RotaryPosSelfAttention(features, {_HEADS})", _OVER_TIME),
    "conformer@encoder": (
        f"ConformerEncoder(features, size(8), ff_dim=size(12), input_layer={_SUBSAMPLE}, num_layers=1, num_heads=2)",
        _ALONG_TIME,
        _CONFORMER,
    ),
    "transformer_decoder@sequence": (
        "TransformerDecoder(features, classes, size(8), num_layers=1, ff_dim=size(12), num_heads=2)",
        "self.layer(labels, spatial_dim=steps, state=self.layer.default_initial_state(batch_dims=[batch_dim]), "
        "encoder=self.layer.transform_encoder(x, axis=time))",
        _DECODER,
    ),
}


def texts() -> Iterator[tuple[str, str]]:
    for name, (make, call, *imports) in _SAMPLES.items():
        for situation, version in (("plain", ""), ("versioned", f"behavior_version = {NEWEST_BEHAVIOR_VERSION}")):
            text = _CONFIG.format(make=make, call=call, imports="\n".join(imports), version=version)
            yield f"{name}.{situation}", text
