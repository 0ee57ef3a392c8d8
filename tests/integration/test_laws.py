"""`check`: each law on layers that keep it, and on layers that are made to break it."""

import pytest
from support import CONFIGS, PINNED, SPLIT, Shell, write_config

WRONG_LAYERS = """
import tensorflow as tf
from returnn.tf.layers.basic import CopyLayer, register_layer_class

def wrong(name, build=lambda layer: None, declare=lambda output, options: output):
    class Wrong(CopyLayer):
        layer_class = name

        def __init__(self, **options):
            super().__init__(**options)
            build(self)

        @classmethod
        def get_out_data_from_opts(cls, **options):
            return declare(super().get_out_data_from_opts(**options), options)

    register_layer_class(Wrong)

def set_tensor(function):
    return lambda layer: setattr(layer.output, "placeholder", function(layer.output.placeholder))

def drop_beam(layer):
    layer.output = layer.output.copy()
    layer.output.beam = None

def pack(layer):
    from returnn.tf.util.data import BatchInfo
    batch = layer.output.batch
    layer.output.batch = batch._copy_extend_dim(BatchInfo.FixedDim(size=1), 1)

def cast(layer):
    layer.output = layer.output.copy_template(dtype="float64")
    layer.output.placeholder = tf.cast(layer.input_data.placeholder, "float64")

def in_template(output, options):
    is_template = options["sources"][0].layer_class.startswith(":template")
    return output.copy_template(dtype="float64") if is_template else output

def rank_three(layer):
    assert layer.output.batch_ndim == 3

wrong("last_axis", set_tensor(tf.nn.softmax))
wrong("rank_three", rank_three)
wrong("casts", cast)
wrong("shortens", set_tensor(lambda x: x[:, :3]))
wrong("drops_beam", drop_beam)
wrong("packs", pack)
wrong("two_faced", declare=in_template)
"""
DATA = {"data": {"dim": 6}, "classes": {"dim": 5, "sparse": True}}


def output(layer_class, source="data", **options):
    return {"class": layer_class, "from": source, "is_output_layer": True, **options}


def outcomes(result):
    """By layer and law."""
    kinds = ("holds", "violations", "accepted", "not_tried")
    return {(item["layer"], item["law"]): kind for kind in kinds for item in result.json[kind]}


@pytest.fixture(scope="module")
def checked(tmp_path_factory, shared):
    folder = tmp_path_factory.mktemp("laws")
    unit = {
        "embedding": {"class": "linear", "activation": None, "n_out": 4, "from": "prev:output"},
        "two_faced": {"class": "two_faced", "from": "embedding"},
        "count": output("cumsum", "embedding"),
        "prob": {"class": "softmax", "from": "embedding", "target": "classes"},
        "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 2, "initial_output": 0},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    unit["after"] = output("eval", "two_faced", eval="tf.cast(source(0), 'float32')", out_type={"dtype": "float32"})
    network = {
        **{name: output(name) for name in ("last_axis", "rank_three", "casts", "shortens")},
        "right": output("activation", activation="softmax"),
        "output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 3, "unit": unit},
        "hypotheses": output("linear", "output", activation=None, n_out=3),
        "pooled": output("reduce", "hypotheses", mode="max", axes="T"),
        "still": output("reduce", mode="max", axes="T"),
        "packs": output("packs", "still"),
        "drops_beam": output("drops_beam", "pooled"),
    }
    config = write_config(folder / "wrong.config", network, WRONG_LAYERS + "optimize_move_layers_out = False", DATA)
    result = Shell(folder, shared / "cache").json("check", config, "--rev", PINNED, "--mode", "search", "--values")
    assert result.code == 1, result.out
    return outcomes(result)


@pytest.mark.parametrize(
    ("law", "wrong", "right"),
    [
        ("axis_order", "last_axis", "right"),
        ("unrelated_dims", "rank_three", "right"),
        ("declared_output", "casts", "right"),
        ("declared_output", "shortens", "hypotheses"),
        ("declared_output", "output/two_faced", "output/embedding"),
        ("beam", "drops_beam", "hypotheses"),
        ("batch", "packs", "hypotheses"),
        ("out_type", "last_axis", "hypotheses"),
    ],
)
def test_a_law_fails_on_a_wrong_layer_and_holds_on_a_right_one(checked, law, wrong, right):
    assert (checked[wrong, law], checked[right, law]) == ("violations", "holds")


def test_layers_in_a_loop_are_tried_and_what_cannot_be_is_counted(checked):
    assert {checked["output/prob", law] for law in ("axis_order", "unrelated_dims", "beam")} == {"holds"}
    assert {checked["output/count", "axis_order"], checked["output/output", "beam"]} == {"not_tried"}


def test_layers_with_explicit_dims_satisfy_the_laws(sg):
    result = sg.json("check", CONFIGS / "laws.config", "--rev", PINNED)
    found = outcomes(result)
    assert found["conv2d_implicit", "axis_order"] == found["conv1d_implicit", "unrelated_dims"] == "violations"
    for name in ("conv2d_named", "conv1d_named", "projected"):
        assert found[name, "axis_order"] == found[name, "unrelated_dims"] == "holds"
    assert {item["remedy"] for item in result.json["violations"] if "conv" in item["layer"]} == {"set in_spatial_dims"}
    table = {name: row["n_out"] for name, row in result.json["out_type"].items()}
    assert table == {"conv": ["applies"], "copy": ["ignores"], "reduce": ["checks"], "linear": ["applies"]}


def test_a_square_filter_hides_from_the_shapes_but_not_from_the_values(sg):
    flags = ["check", SPLIT, "--rev", PINNED, "--mode", "train"]
    assert outcomes(sg.json(*flags))["conv", "axis_order"] == "holds"
    assert "conv (conv) violates axis_order: its values depend on the order" in sg(*flags, "--values").out


def test_only_new_violations_fail(sg, work):
    def check(*entries):
        (work / "shapeguard.toml").write_text("".join(f"[[accept]]\n{entry}\n" for entry in entries))
        return sg.json("check", CONFIGS / "laws.config", "--rev", PINNED)

    known = [f'law = "{law}"\nlayer = "*_implicit"\nreason = "old"' for law in ("axis_order", "unrelated_dims")]
    result = check(*known)
    assert (result.code, [item["layer"] for item in result.json["violations"]]) == (1, ["copied"])
    result = check(*known, 'law = "out_type"\nlayer_class = "copy"\nreason = "never given"')
    assert (result.code, {item["reason"] for item in result.json["accepted"]}) == (0, {"old", "never given"})
    refused = check('law = "out_type"')
    assert refused.code == 2 and "reason" in refused.err


def test_show_prints_signatures(sg):
    (case,) = sg.json("show", CONFIGS / "laws.config", "--rev", PINNED).json["cases"]
    found = {item["name"]: (item["input_dims"], item["output_dims"]) for item in case["snapshot"]}
    assert (found["projected"], found["copied"], found["output"]) == ((["F=6"], ["F=4"]), ([], []), (["T"], []))
    assert "{F=6} -> {F=4}" in sg("show", CONFIGS / "laws.config", "--rev", PINNED).out
