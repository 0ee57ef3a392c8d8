"""Configs as researchers write them, for a cluster that is not here."""

import json

import h5py
import pytest
from support import BEFORE, CONFIGS, PINNED, by_config, tree_state, write_config

OLD = f"pypi:{BEFORE}"
LINEAR = {"class": "linear", "activation": None, "n_out": 3, "from": "data"}
LABELS = {"data": {"dim": 6}, "classes": {"dim": 5, "sparse": True}}


def layers(case):
    assert case["built"], case["error"]
    return {layer["name"]: layer for layer in case["snapshot"]}


def show(sg, config, *more, rev=PINNED, **options):
    return by_config(sg.json("show", config, "--rev", rev, *more, **options).json["cases"])


def size(case, name="output"):
    return layers(case)[name]["axes"][-1][0]


@pytest.mark.parametrize("rev", [OLD, PINNED])
def test_every_form_loads_and_the_rest_is_passed_over(sg, work, rev):
    network = {"output": LINEAR}
    write_config(work / "python.config")
    (work / "module.py").write_text(f"use_tensorflow = True\nextern_data = {LABELS}\nnetwork = {network}\n")
    (work / "data.json").write_text(json.dumps({"use_tensorflow": True, "extern_data": LABELS, "network": network}))
    (work / "parts").mkdir()
    (work / "parts/net.txt").write_text(json.dumps({"network": network}))
    (work / "lines.config").write_text("use_tensorflow true\nnum_inputs 6\nnum_outputs 5\ninclude parts/net.txt\n")
    (work / "sisyphus/networks").mkdir(parents=True)
    (work / "sisyphus/networks/__init__.py").write_text(f"networks_dict = {{1: None, 5: {network}}}\n")
    (work / "sisyphus/returnn.config").write_text(
        "#!rnn.py\nimport os, sys\nsys.path.insert(0, os.path.dirname(__file__))\n"
        f"use_tensorflow = True\nnum_epochs = 9\nextern_data = {LABELS}\n"
        "log = ['./returnn.log']\nmodel = 'models/epoch'\n"
        "os.makedirs('models')\nconfig = {}\nlocals().update(**config)\n"
        "def get_network(epoch, **kwargs):\n  from networks import networks_dict\n"
        "  return networks_dict[max(key for key in networks_dict if key <= epoch)]\n"
    )
    (work / "rasr.config").write_text("[*]\nconfiguration.channel = output-channel\n")
    (work / "theano.config").write_text(
        "#!rnn.py\nnum_inputs = 6\nnum_outputs = 5\nnetwork = {'output': {'class': 'lstm'}}\n"
    )
    (work / "helper.py").write_text(f"#!/envs/returnn/bin/python\nopen({str(work / 'ran')!r}, 'w')\nnetwork = 1\n")
    (work / "derived.py").write_text("from module import *\nnetwork = dict(network)\n")
    (work / "no_network.config").write_text("#!rnn.py\nuse_tensorflow = True\n")
    before = tree_state(work)
    result = sg.json("show", ".", "--rev", rev, env={"PYTHONDONTWRITEBYTECODE": ""}).json
    assert {name: size(case) for name, case in by_config(result["cases"]).items()} == dict.fromkeys(
        ["python.config", "module.py", "derived.py", "data.json", "lines.config", "returnn.config"], 3
    )
    assert result["passed_over"] == [
        "helper.py",
        "no_network.config",
        "rasr.config",
        "sisyphus/networks/__init__.py",
        "theano.config",
    ]
    assert tree_state(work) == before


def test_a_config_gets_its_real_modes_whatever_its_text_suggests(sg, work):
    searching, model = (CONFIGS / "attention.config").read_text(), CONFIGS / "rf_cast_sparse.config"
    (work / "comment.config").write_text(searching + "x = 1  # not ported to get_model yet\n")
    (work / "dead_code.config").write_text(searching + "if False:\n    get_model = None\n")
    (work / "hidden.config").write_text(f"#!rnn.py\nhidden_size = 3\nexec(open({str(model)!r}).read())\n")
    # These two have their search only in that mode, and the second loads only with the stand-ins for TensorFlow.
    by_task = searching + f"if config.value('task', '') != 'search':\n    network = dict(output={LINEAR})\n"
    (work / "by_task.config").write_text(by_task + "if False:\n    get_model = None\n")
    base = by_task.replace("config.value", "returnn.config.get_global_config().value").replace("#!", "#")
    (work / "lib").mkdir()
    (work / "lib/.base.txt").write_text(f"import returnn.config, tensorflow as tf\ntf.AUTO_REUSE\n{base}")
    (work / "imports.config").write_text("#!rnn.py\nfrom os.path import *\nexec(open('lib/.base.txt').read())\n")
    names = "by_task", "comment", "dead_code", "imports"
    expected = [(f"{name}.config", mode) for name in names for mode in ("train", "search")]
    expected = sorted([*expected, ("hidden.config", "eval")])
    for command in (["show"], ["diff", "--base", PINNED], ["record"], ["diff"]):
        result = sg.json(*command, ".", "--rev", PINNED)
        cases = [(case["config"], case["mode"]) for case in result.json["cases"]]
        assert (result.code, sorted(cases)) == (0, expected)
        assert [config for config, _ in cases] == [config for config, _ in expected]


def test_pretraining_gives_the_final_network_or_that_of_an_epoch(sg, work):
    grow = (
        "def grow(idx, net_dict):\n  net_dict['output']['n_out'] = 10 + idx\n  return net_dict if idx < 3 else None\n"
        "pretrain = {'construction_algo': grow, 'repetitions': 2}"
    )
    write_config(work / "pretrain.config", before=grow)
    by_epoch = f"num_epochs = 7\ndef get_network(epoch, **kwargs):\n  return {{'output': dict({LINEAR}, n_out=epoch)}}"
    write_config(work / "function.config", before=by_epoch)
    sizes = [{name: size(case) for name, case in show(sg, ".", *more).items()} for more in ((), ("--epoch", 3))]
    assert sizes == [{"pretrain.config": 3, "function.config": 7}, {"pretrain.config": 11, "function.config": 3}]


@pytest.mark.parametrize("rev", [OLD, PINNED])
def test_stand_ins_are_used_and_named(sg, work, rev):
    vocab = {"vocab_file": "/cluster/vocab", "bpe_file": "/cluster/codes", "unknown_label": "<unk>"}
    block = {"class": "subnetwork", "from": "data", "subnetwork": {"output": LINEAR}, "load_on_init": "/cluster/model"}
    old_names = "tf.to_float(source(0)) + tf.reduce_sum(tf.random_uniform([1]), keep_dims=True)"
    wanted = {
        "asserts": ({"before": "import os\nassert os.path.exists('/cluster/a')"}, ["cluster paths"]),
        "later": ({"before": "import os\nthere = os.path.isdir('/cluster')\nassert there"}, ["cluster paths"]),
        "branches": ({"before": "import os\nif os.path.exists('/cluster/a'):\n  open('/cluster/a')"}, []),
        "imports": ({"before": "import Util\nUtil.generic_import_module('/cluster/tools.py')"}, ["cluster modules"]),
        "copies": (
            {"before": "import subprocess\nassert subprocess.check_output(['cf', '/a']).strip() == b'/a'"},
            ["cluster commands"],
        ),
        "names": (
            {"network": {"output": {"class": "eval", "from": "data", "eval": old_names}}},
            ["TensorFlow 1 names"],
        ),
        "lstm": (
            {"network": {"output": {"class": "rec", "unit": "nativelstm2", "n_out": 4, "from": "data"}}},
            ["native ops"],
        ),
        "vocab": ({"extern_data": {**LABELS, "classes": {"dim": 5, "sparse": True, "vocab": vocab}}}, ["vocabularies"]),
        "loads": ({"network": {"output": block}}, ["checkpoints"]),
    }
    for name, (parts, _) in wanted.items():
        write_config(work / f"{name}.config", **parts)
    cases = show(sg, ".", rev=rev)
    for name, (_, stand_ins) in wanted.items():
        case = cases[f"{name}.config"]
        assert (case["error"], [item for item in case["stand_ins"] if item != "old library names"]) == (None, stand_ins)


def test_a_size_is_never_guessed(sg, work):
    asks = "name = config.value('name', None)\nlabels = config.int('num_labels', 0)"
    write_config(work / "asks.config", before=asks, extern_data="{'data': {'dim': labels, 'sparse': True}}")
    write_config(
        work / "vocab.config", extern_data={"data": {"sparse": True, "vocab": {"vocab_file": "/cluster/bpe.vocab"}}}
    )
    cases = show(sg, ".")
    assert cases["asks.config"]["error"].endswith("give it with --set num_labels=VALUE")
    assert cases["vocab.config"]["error"].endswith("give it with --set vocab_size.bpe.vocab=N")
    cases = show(sg, ".", "--set", "num_labels=7", "--set", "vocab_size.bpe.vocab=9")
    assert [layers(case)["data:data"]["sparse"][0] for case in cases.values()] == [7, 9]


def test_an_error_that_quotes_the_stack_of_an_op_keeps_its_reason_and_names_no_file(sg, work):
    twice = """
def twice(source, **options):
    import tensorflow.compat.v1 as tf
    with tf.variable_scope(tf.VariableScope(False, "own")):
        return source(0) * tf.get_variable("v", (), use_resource=False) * tf.get_variable("v", ())
"""
    write_config(work / "twice.config", "{'output': {'class': 'eval', 'from': 'data', 'eval': twice}}", twice)
    error = show(sg, ".")["twice.config"]["error"]
    assert error.startswith("layer output: ValueError: Variable own/v already exists") and "File" not in error


def test_settings_apply_by_glob_and_flags_win(sg, work):
    (work / "pyproject.toml").write_text(
        '[tool.shapeguard]\ncorpus = ["nets"]\ngolden = "kept"\nset = { width = 2 }\n'
        '[tool.shapeguard.configs."nets/wide*"]\nset = { width = 9 }\nmodes = ["eval"]\nimport_paths = ["lib"]\n'
        '[tool.shapeguard.configs."nets/old"]\nexclude = true\n'
    )
    (work / "lib").mkdir()
    (work / "lib/recipe.py").write_text("")
    network = f"{{'output': dict({LINEAR}, n_out=config.int('width', 0))}}"
    write_config(work / "nets/narrow.config", network)
    write_config(work / "nets/wide.config", network, before="import recipe")
    write_config(work / "nets/old/broken.config", before="1 / 0")
    assert sg("record", "--rev", OLD, cwd=work / "nets").code == 0
    result = sg.json("diff", "--rev", OLD, "--set", "width=5").json
    assert [
        (item["config"], item["mode"], item["before"], item["after"])
        for item in result["changes"]
        if item["kind"] == "dims"
    ] == [
        ("nets/narrow.config", "train", "[B, T, F=2]", "[B, T, F=5]"),
        ("nets/wide.config", "eval", "[B, T, F=9]", "[B, T, F=5]"),
    ]
    assert (work / "kept/nets/wide.config.golden").exists()


def test_base_set_applies_to_the_old_side_alone(sg, work):
    write_config(
        work / "net.config",
        {"output": {"class": "conv", "from": "data", "filter_size": (3,), "padding": "same", "n_out": 4}},
    )
    sides = ("--base", PINNED, "--rev", PINNED, "--base-set", "behavior_version=9", "--set", "behavior_version=10")
    (change,) = sg.json("diff", "net.config", *sides).json["changes"]
    assert (change["kind"], change["before"], change["after"]) == ("params", None, "output/bias [4]")


def test_the_cache_follows_all_that_a_config_reads(sg, work):
    sources = {
        "module": "import sizes\nsize = sizes.SIZE",
        "appears": "try:\n  from later import SIZE as size\nexcept ImportError:\n  size = 2",
        "file": "size = int(open('size.txt').read())",
        "exists": "import os\nsize = 4 if os.path.exists('flag') else 2",
        "listing": "import glob\nsize = 2 + len(glob.glob('shards/*'))",
        "length": "import os\nsize = os.path.getsize('mean.bin')",
        "hdf": "import h5py\nsize = int(h5py.File('train.hdf', 'r').attrs['size'])",
        "variable": "import os\nsize = int(os.environ.get('SIZE', 2))",
    }
    for name, source in sources.items():
        write_config(work / f"{name}.config", f"{{'output': dict({LINEAR}, n_out=size)}}", before=source)

    def write_data(number):
        (work / "mean.bin").write_bytes(bytes(number))
        with h5py.File(work / "train.hdf", "w") as file:
            file.attrs["size"] = number

    write_data(2)
    (work / "shards").mkdir()
    (work / "sizes.py").write_text("SIZE = 2")
    (work / "size.txt").write_text("2")
    assert {size(case) for case in show(sg, ".").values()} == {2}
    (work / "unrelated.txt").write_text("")
    assert sg("show", ".", "--rev", PINNED, env={"UNRELATED": "1"}).err == ""
    write_data(4)
    for name in ("sizes.py", "later.py"):
        (work / name).write_text("SIZE = 4")
    for name in ("size.txt", "flag", "shards/a", "shards/b"):
        (work / name).write_text("4")
    assert {size(case) for case in show(sg, ".", env={"SIZE": "4"}).values()} == {4}


def test_inner_layers_are_recorded_and_helpers_are_not(sg):
    def names(config):
        return set(layers(next(iter(show(sg, config).values()))))

    decoder = {f"dec/{name}" for name in ("emb", "query", "sum", "energy", "weights", "ctx", "prob", "output")}
    assert names(CONFIGS / "attention.config") == {
        "data:data",
        "data:classes",
        "conv",
        "pool",
        "enc",
        "dec",
        "output",
        *decoder,
    }
    assert {"block/offset", "block/output"} < names(CONFIGS / "variable_batch_axis.config")
    assert {"extra.search:output/prob", "output/output"} < names("builtin:models/sequence_training")
    assert {"layer/true_layer/hidden", "layer/false_layer"} < names("builtin:layers/cond@subnetwork.plain")
    assert "layer/unit" in names("builtin:layers/masked_computation@plain")
    assert "parts/1" in names("builtin:layers/copy@sub_layer.plain")


def test_show_prints_a_table(sg):
    out = sg("show", CONFIGS / "attention.config", "--rev", PINNED, "--mode", "search").out
    rows = {line.split()[0]: " ".join(line.split()) for line in out.splitlines()}
    assert rows["conv"] == "conv conv [B, T, F=8] d2 {F=6} -> {F=8} float32 data:data W [3,6,8], bias [8]"
    assert "[B] {} -> {} int32, sparse(5), beam 3 of dec/output dec/prob" in rows["dec/output"]
