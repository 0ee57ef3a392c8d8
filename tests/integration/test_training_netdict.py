"""The training step of net dicts, with RETURNN's own losses and updater."""

import pytest
from filelock import FileLock
from support import BEFORE, Shell, causes, compare_sides

CONFIG = """#!rnn.py
import tensorflow as tf
use_tensorflow = True
new = config.int("side", 1)
extern_data = {{"data": {{"dim": 6}}, "classes": {{"dim": 4, "sparse": True}}}}
network = {{
    "first": {{"class": "linear", "from": "data", "activation": "tanh", "n_out": 6}},
    "block": {{"from": "first", {block}}},
    "beside": {{"class": "activation", "from": "first", "activation": "tanh"}},
    "sum": {{"class": "combine", "kind": "add", "from": ["beside", "block"]}},
    "output": {{"class": "softmax", "from": "sum", "target": "classes", "loss": "ce", {output}}},
}}
{more}
"""
LINEAR = '"class": "linear", "activation": None, "n_out": 6'
CTC = """
network["sum"] = {"class": "pool", "mode": "max", "from": "block", "pool_size": (4,), "padding": "same"}
network["output"].update(loss="ctc", n_out=5, loss_opts={"ctc_opts": {"ctc_merge_repeated": bool(new)}})
"""
PADDED = """
padded = f"tf.pad(source(0), [[0, 0], [0, {new}], [0, 0]])"
network["far"] = {"class": "eval", "from": "data", "eval": padded, "is_output_layer": True}
"""
WARM_UP = """
def dynamic_learning_rate(global_train_step, **_):
    return tf.minimum(tf.cast(global_train_step, tf.float32) / (2000 + 500 * new), 1)
"""
LAST_STOPPED = """
function = "tf.stop_gradient" if new else "tf.identity"
network["output"] = {"class": "eval", "from": "sum", "eval": f"{function}(source(0) ** 2)", "loss": "as_is"}
"""
LOOP = """"class": "rec", "unit": {
    "inner": {"class": "linear", "from": ["data:source", "prev:output"], "activation": "tanh", "n_out": 6},
    "output": {"class": "scaled_grad", "from": "inner", "scale": 1.0 + new},
}"""


def net(block=LINEAR, output="", more=""):
    return CONFIG.format(block=block, output=output, more=more)


def evaluated(code):
    return net(f'"class": "eval", "eval": lambda source, **_: (lambda x: {code})(source(0))')


CHANGES = {
    "scale": (net(output='"loss_opts": {"scale": 1.0 + new}'), {("output", "loss")}),
    "smoothing": (net(output='"loss_opts": {"label_smoothing": 0.1 * new}'), {("output", "loss")}),
    "l2": (net(f'{LINEAR}, "L2": 0.01 + new'), {("block", "loss")}),
    "ctc_behind_pooling": (net(more=CTC), {("output", "loss")}),
    "loss_stops_building": (
        net(output='"loss_opts": {"input_type": "log_prob" if new else "prob"}'),
        {("output", "loss")},
    ),
    "gradient": (net('"class": "scaled_grad", "scale": 1.0 + new / 20'), {("block", "gradient")}),
    "stopped": (evaluated("tf.stop_gradient(x) if new else tf.identity(x)"), {("block", "gradient")}),
    "no_gradient_left": (net(more=LAST_STOPPED), {("output", "gradient")}),
    "gradient_in_a_loop": (net(LOOP), {("block", "gradient")}),
    "momentum": (
        net('"class": "batch_norm", "masked_time": True, "delay_sample_update": True, "momentum": 0.1 + new / 100'),
        {("block", "state")},
    ),
    "constant": (
        net('"class": "variable", "from": [], "shape": (6,), "trainable": False, "init": 1.0 + new'),
        {("block", "values"), ("block", "init")},
    ),
    "init": (
        net(f"{LINEAR}, \"forward_weights_init\": f\"glorot_{{('uniform', 'normal')[new]}}\""),
        {("block", "init")},
    ),
    "init_scale": (
        net(f'{LINEAR}, "bias_init": f"random_uniform_initializer(-1, {{1 + new / 20}})"'),
        {("block", "init")},
    ),
    "shared_mask": (
        net('"class": "dropout", "dropout": 0.1, "dropout_noise_shape": {"*": None} if new else None'),
        {("block", "random")},
    ),
    "rare_fill": (evaluated("tf.where(tf.random.uniform(tf.shape(x)) < 0.01, float(new), x)"), {("block", "random")}),
    "rate": (
        evaluated("tf.cond(tf.random.uniform([]) < 0.1 + new / 50, lambda: x, lambda: -x)"),
        {("block", "random")},
    ),
    "beta": (
        net(more='optimizer = {"class": "nadam", "beta2": 0.98 + new / 100}\nlearning_rate = 0.01'),
        {("(step)", "update")},
    ),
    "keras_optimizer": (
        net(more="nadam = True\nlearning_rate = 0.01\ngradient_clip = 1.0 + new"),
        {("(step)", "update")},
    ),
    "rare_crash": (
        evaluated(
            "tf.cond(tf.random.uniform([]) < 0.1, lambda: tf.gather(x, tf.range(tf.shape(x)[0]) + 9 * new), lambda: x)"
        ),
        {("block", "values")},
    ),
    "optimizer_at_a_tiny_rate": (
        net(more='optimizer = {"class": ("adam", "nadam")[new]}\nlearning_rate = 1e-8'),
        {("(step)", "update")},
    ),
    "warm_up": (net(more=WARM_UP), {("(step)", "update")}),
    "clipping": (net(more="gradient_clip_global_norm = 5.0 + new\nlearning_rate = 0.01"), {("(step)", "update")}),
    "own_rate": (net(f'{LINEAR}, "updater_opts": {{"gradient_clip": 1.0 + new}}'), {("block", "update")}),
    "saved_slots": (
        net(more='optimizer = {"class": "adam"}\ndebug_save_updater_vars = bool(new)'),
        {("(step)", "params")},
    ),
    "longer_than_its_sequences": (
        net(
            '"class": "copy"',
            more=PADDED,
        ),
        {("far", "dims")},
    ),
}
REFACTORS = {
    "mask_turned_round": evaluated(
        "x * tf.cast(tf.random.uniform(tf.shape(x)) >= 0.1 if new else tf.random.uniform(tf.shape(x)) < 0.9, x.dtype)"
    ),
    "kept_state": net('"class": "rec", "unit": "basiclstm", "n_out": 6, "initial_state": "keep_over_epoch"'),
    "other_seed": net(f'{LINEAR}, "forward_weights_init": f"random_normal_initializer(seed={{new}})"'),
    "rows_as_in_tensorflow_1": evaluated("tf.where(tf.reduce_max(x, [1, 2]) > 2, -x, x) if new else tf.identity(x)"),
}
OTHERS = {
    "scheduled": net(
        '"class": "eval", "eval": f"source(0) * tf.where(self.network.global_train_step < 500, {1.0 + new}, 1.0)"'
    ),
    "dead": net(more='network["sum"] = {"class": "eval", "from": "block", "eval": "source(0) * 0"}'),
    "zeros": evaluated("x * 0"),
}


@pytest.fixture(scope="module")
def compared(shared):
    texts = {**{name: text for name, (text, _) in CHANGES.items()}, **REFACTORS, **OTHERS}
    # The workers share the folder, and with it the cached builds.
    (folder := shared / "netdict_steps").mkdir(exist_ok=True)
    with FileLock(shared / "netdict_steps.lock"):
        return compare_sides(Shell(folder, shared / "cache"), texts)


def test_each_edit_is_found_in_its_layer(compared):
    assert {name: causes(compared[name]["changes"]) for name in CHANGES} == {name: CHANGES[name][1] for name in CHANGES}
    assert {change["layer"] for change in compared["gradient"]["changes"] if change["caused_by"]} == {"first"}
    assert "fails when run: NotImplementedError" in compared["loss_stops_building"]["changes"][0]["after"]
    assert {name: compared[name]["status"] for name in REFACTORS} == dict.fromkeys(REFACTORS, "same")


def test_what_was_not_exercised_is_said(compared):
    assert compared["dead"]["status"] == "partial" and "it is constant" in compared["dead"]["not_run"][0]["reason"]
    assert compared["zeros"]["status"] == "same"
    case = compared["scheduled"]
    assert case["status"] == "same" and "only step 1000000 was tried" in case["not_exercised"][0]
    assert case["run"]("--step", "3").code == 1


def test_the_updater_of_2021_is_run_too(sg, work):
    (work / "net.config").write_text(net(more='optimizer = {"class": "adam"}; gradient_clip = 0.5 * new'))
    flags = ["--base", f"pypi:{BEFORE}", "--rev", f"pypi:{BEFORE}", "--base-set", "side=0", "--values"]
    result = sg.json("diff", "net.config", *flags).json
    assert causes(result["changes"]) == {("(step)", "update")}
    assert result["cases"][0]["impact"] == {"checkpoint": False, "inference": False, "training": True}
