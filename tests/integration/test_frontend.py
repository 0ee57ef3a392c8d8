"""Models of RETURNN's frontend and of plain PyTorch."""

import shlex
import shutil

import pytest
from support import BEFORE, CONFIGS, PINNED, SPLIT, Repo, Shell, causes

CONFORMER = CONFIGS / "rf_conformer.config"
PRELUDE = """#!returnn.py
import sys, torch
import returnn.frontend as rf
from returnn.tensor import Dim, batch_dim
assert "tensorflow" not in sys.modules
backend = "torch"
new = config.int("side", 1)
time, features = Dim(None, name="time"), Dim(6, name="features")
extern_data = {"data": {"dims": (batch_dim, time, features), "dtype": "float32", "feature_dim": features}}
def get_model(**_):
    return Model()
"""
TAGGED = """
class Inner(rf.Module):
    def __call__(self, x):
        return {inner}

class Block(rf.Module):
    def __init__(self):
        self.inner, self.last = Inner(), Inner()
    def __call__(self, x):
        x = self.inner(x)
        return rf.tanh(self.last({handed}))

class Model(rf.Module):
    def __init__(self):
        self.block, self.beside, self.unused = Block(), rf.Linear(features, features), rf.Linear(features, features)
    def __call__(self, x):
        return self.block(x), self.beside(x)

def forward_step(*, model, extern_data, **_):
    model(extern_data["data"])[0].mark_as_default_output()
"""
LOOPING = """
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.cell = torch.nn.Linear(6, 6), torch.nn.GRUCell(6, 3)
        self.pool, self.drop = torch.nn.MaxPool1d(2), torch.nn.Dropout(0.3)
    def forward(self, x):
        x = self.shared(x.to("cuda"))
        x = self.shared(self.drop(x))
        state, states = None, []
        for frame in x.unbind(1):
            state = self.cell(frame * (2 if new and len(states) == 5 else 1), state)
            states.append(state)
        return self.pool(x.transpose(1, 2)), states

def train_step(*, model, extern_data, **_):
    rf.get_run_ctx().mark_as_loss(model(extern_data["data"].raw_tensor)[0].sum(), "sum")
"""
UNOBSERVED = """
def Model():
    return torch.nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)

def forward_step(*, model, extern_data, **_):
    from torch.utils._python_dispatch import _disable_current_modes
    x = extern_data["data"].raw_tensor
    observed, profile = model(x), sys.getprofile()
    sys.setprofile(None)
    with _disable_current_modes():
        assert torch.equal(observed, model(x))
    sys.setprofile(profile)
"""
VIEWED = """
class Scale(torch.nn.Module):
    def forward(self, x):
        return torch.cat([x[:, :1], x[:, 1:] * (1 + new)], 1)

class First(torch.nn.Module):
    def forward(self, x):
        return x[:, 0]

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.first = Scale(), First()
        gates = {name: torch.nn.Linear(6, 1) for name in "abcdef"[:: 1 - 2 * new]}
        self.beside = torch.nn.ModuleDict(sorted(gates.items()))
        self.last = torch.nn.Tanh()
    def forward(self, x):
        h = self.scale(x)
        return self.first(h), self.last(h), *(gate(x) for gate in self.beside.values())

def forward_step(*, model, extern_data, **_):
    model(extern_data["data"].raw_tensor)
"""
MODELS = {
    "viewed": VIEWED,
    "innermost": TAGGED.format(inner='rf.cast(x, "float64") if new else x', handed="x"),
    "free": TAGGED.format(inner="rf.relu(x)", handed='rf.cast(x, "float64") if new else x'),
    "free_values": TAGGED.format(inner="rf.relu(x)", handed="x * (1 + new)"),
    "transposed": TAGGED.format(inner="x", handed="x.copy_transpose([1, 0, 2]) if new else x"),
    "raises": TAGGED.format(inner="1 / (1 - new) * x", handed="x"),
    "looping": LOOPING,
    "unobserved": UNOBSERVED,
    "stepless": "class Model(rf.Module): pass",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory, shared):
    """Each model against itself under another value of `side`, in one corpus with a net dict."""
    folder = tmp_path_factory.mktemp("models")
    for name, text in MODELS.items():
        (folder / f"{name}.config").write_text(PRELUDE + text)
    shutil.copy(SPLIT, folder)
    shell = Shell(folder, shared / "cache")
    result = shell.json("diff", ".", "--base", PINNED, "--rev", PINNED, "--base-set", "side=0", "--values").json
    cases = {case["config"].removesuffix(".config"): case for case in result["cases"]}
    assert len(cases) == len(result["cases"])
    for case in cases.values():
        case["changes"] = [change for change in result["changes"] if change["config"] == case["config"]]
    return shell, cases


@pytest.mark.parametrize(
    ("name", "expected", "part"),
    [
        ("innermost", {("block.inner", "dtype")}, None),
        ("free", {("block", "dtype")}, "block.last(0)"),
        ("free_values", {("block", "values")}, "block.last(0)"),
        ("looping", {("(model)", "values")}, "cell(0)"),
        ("viewed", {("scale", "values")}, None),
        ("raises", {("block.inner", "build")}, None),
    ],
)
def test_the_cause_is_the_innermost_module_whose_own_code_changed(models, name, expected, part):
    changes = models[1][name]["changes"]
    assert causes(changes) == expected
    assert next(change["part"] for change in changes if not change["caused_by"]) == part
    assert "beside" not in {change["layer"] for change in changes}


def test_each_config_is_built_in_the_modes_that_it_has(models):
    found = {name: (case["mode"], case["status"]) for name, case in models[1].items()}
    assert found["split_feature_axis"] == ("train", "same") and found["looping"] == ("train", "changed")
    assert found["transposed"] == found["unobserved"] == ("eval", "same")
    assert found["stepless"] == ("train", "unbuildable") and "no train_step" in models[1]["stepless"]["error"]


def test_names_and_axes_do_not_depend_on_the_length_of_the_input(models, tmp_path):
    shell = models[0]
    flags = ["looping.config", CONFORMER, "--rev", PINNED]
    for frames in (9, 40):
        assert (
            shell("record", *flags, "--golden", tmp_path / f"{frames}", "--set", f"shapeguard_frames={frames}").code
            == 0
        )
    short, long = (
        {path.name: path.read_text() for path in (tmp_path / name).rglob("*.golden")} for name in ("9", "40")
    )
    assert short == long and len(short) == 2
    (case,) = shell.json("show", "looping.config", "--rev", PINNED, "--values").json["cases"]
    layers = {layer["name"]: layer for layer in case["snapshot"] if not layer.get("is_input")}
    assert {name: layer["shape"] for name, layer in layers.items()} == {
        **dict.fromkeys(("shared", "drop", "shared#2"), "[B, T, 6]"),
        **dict.fromkeys(("cell", "(model)[1][0]", "(model)[...]"), "[B, 3]"),
        **dict.fromkeys(("pool", "(model)"), "[B, 6, T]"),
        "data:data": "[B, T, F=6]",
        "loss:sum": "[]",
    }
    times = [layers[name]["axes"][layers[name]["time_axis"]] for name in ("data:data", "shared", "pool")]
    assert times[0] == times[1] != times[2]


def test_the_conformer_changes_its_values_with_the_behavior_version(sg):
    versions = ["--base-set", "behavior_version=22", "--set", "behavior_version=24"]
    result = sg.json("diff", CONFORMER, "--base", PINNED, "--rev", PINNED, *versions, "--values")
    convolutions = ["input_layer.conv_layers.{}", "layers.{}.conv_block.depthwise_conv"]
    assert causes(result.json["changes"]) == {
        (name.format(index), "values") for name in convolutions for index in (0, 1)
    }
    assert {change["function"] for change in result.json["changes"] if not change["caused_by"]} == {
        "returnn.frontend.conv.conv"
    }


def test_a_real_change_is_found(sg):
    ends = ["pypi:1.20231221.172957", "pypi:1.20231221.231233"]
    result = sg.json("diff", CONFIGS / "rf_cast_sparse.config", "--base", ends[0], "--rev", ends[1])
    assert causes(result.json["changes"]) == {("best", "sparse")}


def test_the_laws_are_tried_on_modules(sg, work):
    by_place = "rf.softmax(x, axis=x.dims[-1]) if len(x.dims) == 3 else 1 / 0"
    (work / "wrong.config").write_text(PRELUDE + TAGGED.format(inner=by_place, handed="x"))
    result = sg.json("check", "wrong.config", "--rev", PINNED, "--values").json
    found = {
        (item["layer"], item["law"]): kind for kind in ("holds", "violations", "not_tried") for item in result[kind]
    }
    for law in ("axis_order", "unrelated_dims"):
        assert (found["block.inner", law], found["beside", law]) == ("violations", "holds")
    assert (found["beside", "declared_output"], found["beside", "out_type"]) == ("holds", "not_tried")


LIBRARY = """import torch

class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv1d(6, 4, 1), torch.nn.ReLU()

    def forward(self, x):
        return self.norm(self.conv(x.transpose(1, 2)){back})

def unused():
    return {number}
"""
USER = """
from ourlib.encoder import Encoder
def Model():
    return torch.nn.Sequential(torch.nn.Identity(), Encoder(), torch.nn.Tanh())
def forward_step(*, model, extern_data, **_):
    rf.get_run_ctx().mark_as_default_output(model(extern_data["data"].raw_tensor))
"""


def test_a_teams_own_package_is_bisected(sg, work, tmp_path):
    repo = Repo(tmp_path / "library")
    (repo.path / "src/ourlib").mkdir(parents=True)
    (repo.path / "src/ourlib/__init__.py").write_text("")
    repo.git("init", "-q")
    commits = []
    for number in range(8):
        back = ".transpose(1, 2)" * (number < 5)
        (repo.path / "src/ourlib/encoder.py").write_text(LIBRARY.format(back=back, number=number))
        commits.append(repo.commit(f"Edit {number}"))
    (work / "net.config").write_text(PRELUDE + USER)
    flags = ["bisect", commits[0], "HEAD", "net.config", "--repo", repo.path, "--package", "ourlib"]
    result = sg.json(*flags, "--returnn", PINNED, "--reduce", "small.config")
    (culprit,) = result.json["culprits"]
    assert (result.code, culprit["commit"], causes(culprit["changes"])) == (0, commits[5], {("1", "dims")})
    assert culprit["changes"][0]["layer_class"] == "Encoder"
    assert result.json["reduced"]["error"] == "only a net dict can be reduced"
    # The bug report's command works for someone who lacks the settings that this run had.
    (work / "shapeguard.toml").write_text(f'returnn = "{PINNED}"\nrtol = 0.01')
    command = sg(*flags, "--format", "markdown").out.partition("```sh\nshapeguard ")[2].partition("\n")[0]
    (work / "shapeguard.toml").unlink()
    assert "--rtol 0.01" in command and causes(sg.json(*shlex.split(command)).json["changes"]) == {("1", "dims")}
    refused = sg(*flags)
    assert refused.code == 2 and "--returnn pypi:VERSION" in refused.err


def test_without_pytorch_a_config_gets_the_install_command_and_the_corpus_one_line(sg, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    environ = {"PYTHONPATH": str(tmp_path)}
    result = sg("show", CONFORMER, "--rev", PINNED, env=environ)
    assert result.code == 3 and "-m pip install torch" in result.out
    flags = ["builtin:frontend", "builtin:layers/copy@plain", "--rev", PINNED]
    result = sg("diff", *flags, "--golden", CONFIGS.parent.parent / "golden", env=environ)
    assert result.code == 0 and result.out.count("whose library is absent") == 1


def test_a_revision_without_the_frontend_is_a_result(sg, work):
    (work / "plain.config").write_text("#!returnn.py\nget_model = train_step = print\n")
    errors = {
        "plain.config": "this revision has no frontend, which came in March 2023",
        CONFORMER: "ModuleNotFoundError: No module named 'returnn.tensor'",
    }
    for config, error in errors.items():
        result = sg.json("show", config, "--rev", f"pypi:{BEFORE}")
        (case,) = result.json["cases"]
        assert (result.code, case["finished"]) == (1, True) and case["error"].startswith(error)


FAILS_IN = """
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(6)
        {made}
    def forward(self, x):
        {run}
        return self.norm(x)

def forward_step(*, model, extern_data, **_):
    model(extern_data["data"].raw_tensor)
"""
# Each valid model trips up another part of ours.
OUR_FAULTS = {
    "seeding": ("self.table = torch.nn.Parameter(torch.ones(1).expand(3))", "pass"),
    "seeded_values": ("pass", "assert self.norm.bias.sum() == 0"),
    "observing": ("pass", "assert sys.getprofile() is None"),
    "fixed_draws": ("pass", "assert torch.rand(9).std() > 0"),
}


def test_a_fault_of_our_seeding_or_observing_is_not_cached_or_recorded_as_the_configs(sg, work):
    for name, (made, run) in {**OUR_FAULTS, "real": ("pass", "x = x[..., :5]")}.items():
        (work / f"{name}.config").write_text(PRELUDE + FAILS_IN.format(made=made, run=run))
    for built in (2 * len(OUR_FAULTS) + 2, len(OUR_FAULTS)):
        result = sg.json("record", *(path.name for path in work.glob("*.config")), "--rev", PINNED)
        cases = {case["config"].removesuffix(".config"): case for case in result.json["cases"]}
        assert result.code == 3 and result.err.startswith(f"building {built} cases")
        assert {name for name, case in cases.items() if not case["finished"]} == OUR_FAULTS.keys()
    assert cases["real"]["error"].startswith("layer norm: RuntimeError: Given normalized_shape=[6]")
    assert "only while shapeguard seeds and observes it" in cases["observing"]["error"]
    assert [path.name for path in (work / "golden").glob("*.golden")] == ["real.config.golden"]


def test_a_failure_of_the_config_is_a_result_also_on_a_later_batch_or_in_its_extern_data(sg, work):
    stale = FAILS_IN.format(made="self.first = []", run="self.first.append(x); x = x + self.first[0]")
    plain = PRELUDE + FAILS_IN.format(made="pass", run="pass")
    texts = {
        "RuntimeError: The size of tensor a (41) must match": PRELUDE + stale,
        "has no attribute 'flaot32'": plain.replace("float32", "flaot32"),
        "extern data 'data' has a negative size": plain.replace("Dim(6,", "Dim(-1,"),
    }
    for error, text in texts.items():
        (work / "model.config").write_text(text)
        (case,) = sg.json("show", "model.config", "--rev", PINNED).json["cases"]
        assert case["finished"] and error in case["error"]


def test_variables_are_trainable_as_the_model_was_made_whatever_its_step_does(sg, work):
    text = FAILS_IN.format(made="self.norm.bias.requires_grad_(False)", run="self.requires_grad_(True)")
    (work / "model.config").write_text(PRELUDE + text)
    (case,) = sg.json("show", "model.config", "--rev", PINNED).json["cases"]
    variables = [variable for layer in case["snapshot"] for variable in layer.get("variables", ())]
    assert {item["name"]: item.get("trainable", True) for item in variables} == {
        "norm.bias": False,
        "norm.weight": True,
    }
