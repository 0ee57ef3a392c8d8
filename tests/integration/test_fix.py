"""`fix`, judged from outside: by the goldens of the original, and by what becomes of the user's file."""

import shlex
import shutil

import pytest
from support import AFTER, BEFORE, CONFIGS, PINNED, SPLIT, causes, tree_state, with_option, write_config

from shapeguard.api import Guard, Options, UsageError
from shapeguard.fix import switches

LATEST = "--rev", PINNED, "--behavior-version", "latest"
OLD, NEW = f"pypi:{BEFORE}", f"pypi:{AFTER}"


def edits(result):
    return {(item["layer"] or item["function"], item["option"], item["after"]) for item in result["edits"]}


def test_the_command_that_diff_gives_mends_the_reference_case_in_place(sg, work):
    original = b"\xef\xbb\xbf" + SPLIT.read_bytes().replace(b"\n", b"\r\n")
    (work / "real.config").write_bytes(original)
    (work / "real.config").chmod(0o750)
    (work / "my net.config").symlink_to("real.config")
    assert sg("record", "my net.config", "--rev", OLD, "--values").code == 0
    line = next(line for line in sg("diff", "my net.config", "--rev", NEW).out.splitlines() if "shapeguard fix" in line)
    command, state = shlex.split(line.partition("shapeguard ")[2]), tree_state(work)

    printed = sg(*command)
    assert (printed.code, tree_state(work)) == (0, state)
    assert printed.out.startswith("Fixed, with 1 edit") and '\n+    "image": {' in printed.out

    assert sg(*command, "--out", "my net.config").code == 0
    assert (work / "real.config").read_bytes() == original.replace(b"(-1, 1)", b"(40, 1)")
    assert (work / "my net.config").is_symlink() and (work / "real.config").stat().st_mode & 0o777 == 0o750
    assert sg("diff", "my net.config", "--rev", NEW, "--values", "--impact").code == 0
    again = sg.json(*command)
    assert (again.code, again.json["diff"]) == (0, "")


def test_an_old_net_dict_reaches_the_newest_version_in_every_mode_and_stage(sg, work):
    shutil.copy(CONFIGS / "old_habits.config", work / "a.config")
    stage = "a.config", "--rev", PINNED, "--values", "--epoch", "1", "--mode", "train", "--golden", "stage"
    assert sg("record", "a.config", "--rev", PINNED, "--values").code == sg("record", *stage).code == 0
    result = sg.json("fix", "a.config", *LATEST, "--out", "a.config")
    assert (result.code, result.json["behavior_version"]) == (0, 30)
    versions = {int(item["reason"].split()[1]) for item in result.json["edits"] if item["reason"]}
    assert versions == {1, 2, 3, 5, 6, 7, 8, 9, 10, 12, 17, 18, 21}
    assert [(item["mode"], item["epoch"]) for item in result.json["cases"]] == [
        ("train", None),
        ("search", None),
        ("train", 1),
    ]
    assert sg("diff", "a.config", "--rev", PINNED, "--impact").code == sg("diff", *stage, "--impact").code == 0


def test_variables_keep_their_names_over_five_years_and_a_second_fix_changes_nothing(sg, work):
    shutil.copy(CONFIGS / "zoneout.config", work / "a.config")
    command = "fix", "a.config", "--base", OLD, *LATEST, "--mode", "eval", "--out", "a.config"
    (work / "a.config").write_text((work / "a.config").read_text().replace("behavior_version = 16\n", ""))
    assert edits(sg.json(*command).json) == {
        ("output", "name_scope", "'output/rec/rnn'"),
        ("output", "unit_opts.use_zoneout_output", "False"),
        (None, "behavior_version", "30"),
    }
    fixed, again = (work / "a.config").read_bytes(), sg(*command)
    assert (again.code, (work / "a.config").read_bytes()) == (0, fixed) and "that is its base now" in again.out


def test_a_second_fix_changes_nothing_where_only_a_run_fails_at_the_old_revision(sg, work):
    network = {"output": {"class": "linear", "activation": "tanh", "n_out": 3, "from": "data", "loss": "as_is"}}
    write_config(work / "a.config", network, "nadam = True\nlearning_rate = 0.1")
    before_nadam_keras = "pypi:1.20201125.213907"
    command = "fix", "a.config", "--base", before_nadam_keras, *LATEST, "--mode", "train", "--out", "a.config"
    assert sg(*command).code == 0
    again = sg.json(*command)
    assert (again.code, again.json["diff"]) == (0, "")


def test_variables_keep_their_names_where_only_some_of_a_layer_have_moved(sg, work):
    write_config(work / "a.config", {"output": {"class": "rec", "unit": "LayerNormVariantsLSTM", "n_out": 4}})
    result = sg.json("fix", "a.config", "--base", OLD, "--rev", PINNED, "--mode", "eval")
    assert (result.code, [item["option"] for item in result.json["edits"]]) == (0, ["reuse_params"])
    assert "'output/rec/W_re': 'output/rec/rnn/W_re'" in result.json["diff"]


def test_the_penalty_on_reused_variables_is_kept(sg, work):
    layer = {"class": "linear", "activation": "tanh", "n_out": 6, "L2": 0.01}
    network = {
        "first": {**layer, "from": "data"},
        "second": {**layer, "from": "first"},
        "output": {**layer, "from": "second", "reuse_params": "second", "loss": "as_is"},
    }
    write_config(work / "a.config", network)
    result = sg.json("fix", "a.config", "--base", OLD, "--rev", PINNED, "--mode", "train")
    assert (result.code, edits(result.json)) == (0, {("output", "name_scope", "'second'")})


def test_upgrade_gives_the_command_and_a_config_without_a_model_at_the_base_is_refused(sg, work):
    write_config(work / "a.config", {"output": {"class": "copy"}}, "assert config.has('x')")
    offered = sg.json("upgrade", "a.config", "--rev", OLD, "--set", "x=1").json["fix"]
    assert offered == {"a.config": f"shapeguard fix a.config --rev {OLD} --behavior-version latest --set=x=1"}
    refused = sg("fix", "a.config", "--base", OLD, "--rev", NEW)
    assert refused.code == 3 and "no model there to keep" in refused.err


def test_an_axis_that_is_no_longer_broadcast_is_removed_and_the_flag_nadam_keeps_its_optimizer(sg, work):
    network = {
        "scale": {"class": "variable", "shape": (1,), "add_batch_axis": False, "init": 2.0},
        "output": {"class": "combine", "kind": "mul", "from": ["data", "scale", "scale"], "loss": "as_is"},
    }
    # RETURNN imports such a config as a module, and does not read it.
    write_config(work / "nets/a.py", network, "nadam = True\nlearning_rate = 0.1")
    (work / "nets/__init__.py").touch()
    result = sg.json("fix", "nets/a.py", "--rev", PINNED, "--behavior-version", "11", "--mode", "train")
    assert (result.code, result.json["cases"][0]["impact"]["training"]) == (0, False)
    assert {item["layer"] for item in result.json["edits"]} == {None, "output", "output_in1", "output_in2"}


NEW_DEFAULT = """
def _init(self, activation=None, with_bias=False, _usual=LinearLayer.__init__, **kwargs):
  _usual(self, activation=activation, with_bias=with_bias, **kwargs)
LinearLayer.__init__ = _init
"""
TIME_MAJOR = """
def _init(self, _usual=CopyLayer.__init__, **kwargs):
  _usual(self, **kwargs)
  if self.name == "moved":
    self.output = self.output.copy_as_time_major()
def _out(cls, _usual=CopyLayer.get_out_data_from_opts.__func__, **kwargs):
  out = _usual(cls, **kwargs)
  return out.copy_as_time_major() if kwargs["name"] == "moved" else out
CopyLayer.__init__, CopyLayer.get_out_data_from_opts = _init, classmethod(_out)
"""


def test_what_can_be_verified_is_kept_and_the_rest_is_named(sg, work, fork):
    fork.patch("bias", NEW_DEFAULT)
    fork.patch("layout", TIME_MAJOR)
    fork.patch("forced", with_option("ActivationLayer", activation="relu"))
    network = {
        "hidden": {"class": "linear", "activation": None, "n_out": 4, "from": "data"},
        "moved": {"class": "copy", "from": "hidden"},
        "summed": {"class": "eval", "from": "moved", "eval": "tf.cumsum(source(0, auto_convert=False), axis=1)"},
        "output": {"class": "activation", "activation": "tanh", "from": "summed"},
    }
    write_config(work / "a.config", network)
    flags = "--repo", fork.path, "--base", "start", "--rev", "HEAD", "--mode", "eval"
    result = sg.json("fix", "a.config", *flags, "--out", "b.config")
    assert result.code == 1 and causes(result.json["changes"]) == {("output", "values")}
    assert ("hidden", "with_bias", "True") in edits(result.json)
    assert {item["layer"] for item in result.json["edits"]} == {"hidden", "moved_as_before", "summed"}
    assert causes(sg.json("diff", "b.config", "--base-config", "a.config", *flags, "--values").json["changes"]) == {
        ("moved_as_before", "layer"),
        ("output", "values"),
    }
    again = sg("fix", "b.config", *flags)
    assert again.code == 2 and "Run fix on the original" in again.err


def test_a_version_without_a_switch_stops_the_walk_and_is_explained(sg, work):
    network = {"output": {"class": "linear", "activation": None, "n_out": 3, "from": "data", "loss": "as_is"}}
    write_config(work / "a.config", network, "adam = True\naccum_grad_multiple_step = 2")
    result = sg.json("fix", "a.config", *LATEST, "--mode", "train")
    assert (result.code, result.json["behavior_version"], result.json["blocking_version"]) == (1, 14, 15)
    assert causes(result.json["changes"]) == {("(step)", "update")} and "by hand" in result.json["advice"]


def test_other_epochs_are_fixed_too_in_whichever_mode_is_asked_for(sg, work):
    (work / "a.config").write_text(
        '#!rnn.py\nuse_tensorflow = True\nnum_epochs = 5\nextern_data = {"data": {"dim": 6}}\n'
        "def get_network(epoch, **_):\n"
        '    conv = {"class": "conv", "from": "data", "filter_size": (3,), "padding": "same", "n_out": 2}\n'
        '    return {"output": conv if epoch < 3 else {"class": "copy", "from": "data"}}\n'
    )
    result = sg.json("fix", "a.config", "--rev", PINNED, "--behavior-version", "10", "--mode", "eval")
    assert result.code == 0 and ("output", "with_bias", "False") in edits(result.json)
    assert any(phrase.startswith("other modes") for phrase in result.json["not_exercised"])


def test_a_model_with_a_part_that_cannot_run_is_not_called_fixed(sg, work):
    fails = "tf.debugging.check_numerics(source(0) / 0.0, 'never')"
    write_config(work / "a.config", {"output": {"class": "eval", "eval": fails}})
    result = sg("fix", "a.config", *LATEST, "--mode", "eval")
    assert result.code == 1 and result.out.startswith("Not fully verified") and "not run: output" in result.out


DECODER = """#!returnn.py
import returnn.frontend as rf
from returnn.frontend.decoder.transformer import TransformerDecoder
from returnn.tensor import Dim, batch_dim
import library

backend = "torch"
time_dim, vocab, model_dim = Dim(None, name="time"), Dim(7, name="vocab"), Dim(8, name="model")
extern_data = {"data": {"dims": (batch_dim, time_dim), "sparse_dim": vocab, "dtype": "int32"}}

def get_model(**_):
    return TransformerDecoder(None, vocab, model_dim, num_layers=1, num_heads=2, ff_dim=4)

def train_step(*, model, extern_data, **_):
    state = model.default_initial_state(batch_dims=[batch_dim])
    logits, _ = model(extern_data["data"], spatial_dim=time_dim, state=state)
    rf.reduce_mean(library.padded(logits, time_dim) ** 2, axis=vocab).mark_as_loss("energy")
"""
LIBRARY = """import returnn.frontend as rf

def padded(x, dim):
    return rf.pad(x, axes=[dim], padding=[(0, 2)], value=1.0)[0]
"""


def test_the_frontend_gets_switches_and_arguments_and_an_edit_for_a_library_is_described(sg, work):
    (work / "a.config").write_text(DECODER)
    (work / "library.py").write_text(LIBRARY)
    result = sg.json("fix", "a.config", *LATEST)
    assert (result.code, result.json["behavior_version"], result.json["blocking_version"]) == (1, 20, 21)
    assert edits(result.json) == {
        (None, "rf_att_dropout_broadcast", "True"),
        ("TransformerDecoder", "share_embedding", "False"),
        ("TransformerDecoder", "input_embedding_scale", "1.0"),
        ("TransformerDecoder", "input_dropout", "0.0"),
        (None, "behavior_version", "20"),
    }
    assert "In library.py, line 4, try passing handle_dynamic_dims=False to pad" in sg("fix", "a.config", *LATEST).out


def test_every_behaviour_version_has_a_switch_or_advice():
    observed = {item.version for item in switches.SWITCHES} | switches.NO_SWITCH.keys()
    others = [version for version in range(1, 31) if version not in observed]
    assert all(list(switches.not_observed("DistributeFilesDataset", item - 1, item)) for item in others)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("a.config", {}, "needs to know what to keep"),
        ("a.config", {"behavior_version": "newest"}, "whole number"),
        ("a.config", {"behavior_version": 3, "out": "."}, "is a folder"),
        ("a.config", {"behavior_version": 3, "out": "a.config/b"}, "cannot write"),
        ("a.json", {"behavior_version": 3}, "edits Python"),
        ("model.py", {"behavior_version": 3}, "is a model file"),
        ("large.config", {"behavior_version": 3}, "2 MiB"),
        ("builtin:models/attention", {"behavior_version": 3}, "one config of yours"),
    ],
)
def test_bad_input_is_refused_before_anything_is_built(name, arguments, cause, work, shared, monkeypatch):
    monkeypatch.chdir(work)
    monkeypatch.setenv("SHAPEGUARD_CACHE", str(shared / "cache"))
    write_config(work / "a.config")
    write_config(work / "large.config", before="#" * (3 << 20))
    (work / "a.json").write_text('{"network": {}, "extern_data": {}}')
    (work / "model.py").write_text("import torch\ndef get_model(): ...\ndef get_inputs(): ...\n")
    with Guard(Options()) as guard, pytest.raises(UsageError, match=cause):
        guard.fix(name, rev=PINNED, **arguments)


@pytest.mark.parametrize(("version", "cause"), [("15", "does not lower it"), ("31", "knows is 30")])
def test_a_version_out_of_range_is_refused(sg, version, cause):
    result = sg("fix", CONFIGS / "zoneout.config", "--rev", PINNED, "--behavior-version", version)
    assert result.code == 2 and cause in result.err
