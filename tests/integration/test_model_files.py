"""Model files for PyTorch and Keras. Each reads `NEW`, which the old side of a comparison sets to False."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support import Shell, causes

from shapeguard.api import Guard, Options, UsageError

TORCH = """
import collections, dataclasses, os
import torch
from torch import nn

NEW = True
{top}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.drop = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.1)
        self.table, self.act, self.last = nn.Embedding(5, 6), nn.Tanh(), nn.Linear(6, 3)
        {init}

    def forward(self, x):
        h = self.drop(self.norm(self.act(self.first(x)) + self.table.weight))
        y = self.last(h)
        return {result}

def get_model():
    return Model().eval()

def get_inputs():
    return {{"x": torch.randn(5, 4)}}
"""
CACHE = """
class Cache(nn.Module):
    def __init__(self, keys, values):
        super().__init__()
        self.keys, self.values, self.seen = keys, values, 5
    def __iter__(self):
        return iter([(key, value, None) for key, value in zip(self.keys, self.values)])

@dataclasses.dataclass
class Output:
    logits: object
    cache: object = None
    unused: object = None
"""
RENAMED = '{"b": h, "a": self.norm(h), "c": y} if NEW else (h, self.norm(h), y)'
SAVED = """
def weights():
    path = os.path.join(os.path.dirname(__file__), "weights.pt")
    return torch.load(path)
"""


def torch_file(top="", init="pass", result="y"):
    return TORCH.format(top=top, init=init, result=result)


CHANGED = {
    "activation": (torch_file(init="self.act = nn.Tanh() if NEW else nn.Softsign()"), {("act", "values")}),
    "momentum": (torch_file(init="self.norm.momentum = 0.1 + NEW / 10"), {("norm", "state")}),
    "frozen_table": (
        torch_file(init="NEW and self.table.requires_grad_(False).weight.fill_diagonal_(9)"),
        {("table", "params"), ("table", "gradient"), ("table", "init")},
    ),
    "scaled_gradient": (torch_file(result="y * 2 - y.detach() if NEW else y"), {("(model)", "gradient")}),
    "nested_head": (torch_file(result="y, [2 * h - h.detach() if NEW else h + 0]"), {("(model)", "gradient")}),
    "input_gradient": (
        torch_file(init="self.register_forward_pre_hook(lambda _, x: 2 * x[0] - x[0].detach() if NEW else x)").replace(
            '{"x": torch.randn(5, 4)}', "(torch.randn(5, 4, requires_grad=True) + 1,)"
        ),
        {("(model)", "gradient")},
    ),
    "part_in_eval": (
        torch_file(init="self.drop.eval().p = 0.1 + NEW / 10").replace("Model().eval()", "Model()"),
        {("drop", "values"), ("drop", "random")},
    ),
    "deque": (
        torch_file(result="y, collections.deque([(h * (1 + NEW)).detach().numpy()[::-1]])"),
        {("output:1[0]", "values")},
    ),
    "sparse": (torch_file(result="y, (h * (1 + NEW)).detach().to_sparse()"), {("output:1", "values")}),
    "fields": (
        torch_file(result="collections.namedtuple('Result', 'a b' if NEW else 'b a')(y, -y)"),
        {("output:field a", "values"), ("output:field b", "values")},
    ),
    "renamed_and_edited": (
        torch_file(result='{"y": y, "cache" if NEW else "past": (h * (1 + NEW)).detach()}'),
        {("(model)", "values")},
    ),
    "renamed_beside_an_edit": (
        torch_file(init="self.act = nn.Tanh() if NEW else nn.Softsign()", result=RENAMED),
        {("act", "values")},
    ),
    "swapped_keys": (torch_file(result='dict(zip("ab" if NEW else "ba", (y, -y)))'), {("(model)", "values")}),
    "loss": (
        torch_file("def get_loss(y): return y.square().sum() * (1 + NEW)"),
        {("loss:loss", "values"), ("loss:loss", "loss")},
    ),
    "optimizer": (
        torch_file("def get_optimizer(model): return torch.optim.SGD(model.parameters(), 0.1, momentum=NEW / 2)"),
        {("(step)", "update")},
    ),
    "cache_values": (
        torch_file(CACHE, result="Output(y, Cache([h], [h * (1 + NEW)]))"),
        {("output:cache[0][1]", "values")},
    ),
    "number": (torch_file(result='{"y": y, "more": [{"count": 1 + NEW}]}'), {("output:more[0][count]", "values")}),
    "loading": (
        torch_file(SAVED, init="self.load_state_dict({**weights(), **({'last.bias': torch.zeros(3)} if NEW else {})})"),
        {("last", "values"), ("last", "init")},
    ),
}
UNCHANGED = {
    "cache_object": torch_file(CACHE, result="Output(y, Cache([h, x], [-h, -x]) if NEW else ((h, -h), (x, -x)))"),
    "cache_in_training": torch_file(CACHE, result="Output(y, [h] if NEW or not self.training else None)"),
    "renamed_cache": torch_file(result='{"logits": y, "cache" if NEW else "past": [(h, -h)]}'),
    "dataclass_for_tuple": torch_file(CACHE, result="Output(y, h) if NEW else (y, h)"),
    "keys_in_other_order": torch_file(result='{"b": y, "a": y.tanh()} if NEW else (y, y.tanh())'),
    "order_of_draws": torch_file(init="NEW and torch.rand(7); self.last = nn.Linear(6, 3)"),
    "named_tuple": torch_file(result="collections.namedtuple('Result', 'a b')(y, h) if NEW else (y, h)"),
    "lazy": torch_file(init="self.last = nn.LazyLinear(3)"),
    "pretrained": torch_file(SAVED, init="self.load_state_dict(weights()); self.last = nn.Linear(6, 3)"),
    "made_at_the_top": torch_file() + "MODEL = Model()\nget_model = lambda: MODEL\n",
    "no_tensorflow": torch_file("import importlib.util\nassert not importlib.util.find_spec('tensorflow')"),
}
BROKEN = {
    "no_inputs": (torch_file().replace("get_inputs", "inputs"), "the model file defines no get_inputs()"),
    "no_model": (torch_file().replace("get_model", "make"), "the model file defines no get_model()"),
    "no_module": (torch_file().replace("Model().eval()", "Model"), "get_model returns the class Model; return a"),
    "list_of_inputs": (torch_file().replace('{"x": torch.randn(5, 4)}', "[]"), "get_inputs returns a list; return"),
    "no_tensor": (torch_file(result="{'text': 'done'}"), "the model returns no tensor"),
    "no_loss": (torch_file("def get_loss(y): return y.sum().item()"), "get_loss returns no tensor, but a float"),
    "absent_import": ("import absent_library\n" + torch_file(), "No module named 'absent_library'"),
    "syntax": (torch_file("def ("), "SyntaxError"),
    "inference_only": (torch_file(result="y[: 1 // (not self.training)]"), "give --mode eval"),
}


def by_stem(cases):
    return {Path(case["config"]).stem: case for case in cases}


def compare_sides(shell, texts, **options):
    for name, text in texts.items():
        (shell.cwd / f"{name}.py").write_text(text)
    files = [f"{name}.py" for name in texts]
    result = shell.json("diff", *files, "--base", "installed", "--base-set", "NEW=False", **options).json
    cases = by_stem(result["cases"])
    for case in cases.values():
        case["causes"] = causes(change for change in result["changes"] if change["config"] == case["config"])
    return cases


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "plain.py").write_text(torch_file())
    save = """
        import numpy, plain, torch
        model, x = plain.get_model(), torch.randn(5, 4)
        for item in model.state_dict().values():
            item.copy_(torch.rand(item.shape) + 1)
        torch.save(model.state_dict(), "weights.pt")
        numpy.savez("inputs.npz", x=x.numpy())
        numpy.save("expected.npy", model(x).detach().numpy())
    """
    subprocess.run([sys.executable, "-Bc", textwrap.dedent(save)], cwd=folder, check=True)
    return folder


def test_pytorch_files_show_each_part_of_the_step_and_name_their_faults(folder, shared):
    texts = {name: text for name, (text, _) in (CHANGED | BROKEN).items()} | UNCHANGED
    texts["old_pytorch"] = torch_file('torch.__version__ = "2.0.1"')
    cases = compare_sides(Shell(folder, shared / "cache"), texts)
    assert {name: cases[name]["causes"] for name in CHANGED} == {name: item[1] for name, item in CHANGED.items()}
    assert {name: cases[name]["status"] for name in UNCHANGED} == dict.fromkeys(UNCHANGED, "same")
    assert cases["cache_object"]["impact"] == {"checkpoint": False, "inference": False, "training": False}
    assert cases["frozen_table"]["impact"] == {"checkpoint": False, "inference": False, "training": True}
    assert cases["loading"]["impact"]["inference"]
    assert "the backward pass needs PyTorch 2.1 or newer, and this is 2.0.1" in cases["old_pytorch"]["error"]
    for name, (_, message) in BROKEN.items():
        assert cases[name]["status"] == "unbuildable" and message in cases[name]["error"]


def test_a_model_file_works_with_goldens_and_the_users_own_files(folder, work, shared, monkeypatch):
    monkeypatch.chdir(work)
    monkeypatch.setenv("SHAPEGUARD_CACHE", str(shared / "cache"))
    (work / "weights.pt").write_bytes((folder / "weights.pt").read_bytes())
    (work / "models").mkdir()
    (work / "models/helper.py").write_text("import torch\nraise SystemExit\n")
    file = work / "models/model.py"
    file.write_bytes(b"\xef\xbb\xbf" + torch_file().replace("\n", "\r\n").encode())
    (work / "loaded.py").write_text(UNCHANGED["pretrained"])
    expected = np.load(folder / "expected.npy")

    def layers(builds):
        (outcome,) = builds.outcomes.values()
        return {layer.name: layer for layer in outcome.snapshot.layers}

    with Guard() as guard:
        assert guard.record(["models"]).exit_code == 0
        assert guard.diff(["models"]).exit_code == 0
        file.write_text(torch_file(result="y + 1"))
        assert {change.layer for change in guard.diff(["models"]).changes if not change.caused_by} == {"(model)"}
        seeded = {
            name for name, layer in layers(guard.show("loaded.py")).items() for item in layer.variables if item.seed
        }
        assert seeded == {"last"}
        with pytest.raises(UsageError, match="upgrade is for RETURNN configs"):
            guard.upgrade(["models"])
    with Guard(Options(checkpoint="weights.pt", inputs=folder / "inputs.npz", modes=["eval"])) as guard:
        summary = layers(guard.show(folder / "plain.py"))["output:output"].values.summary
        assert summary == pytest.approx((expected.min(), expected.mean(), expected.max()), rel=1e-3)


def test_the_fixture_guards_a_model_file(work, shared):
    (work / "model.py").write_text(torch_file(result="y * NEW"))
    test = "def test_model(shapeguard_snapshot, request):\n"
    test += "    shapeguard_snapshot('model.py', NEW=1 + (not request.config.getoption('--shapeguard-update')))\n"
    (work / "test_it.py").write_text(test)
    environ = {"SHAPEGUARD_CACHE": str(shared / "cache"), "PATH": "/usr/bin:/bin"}

    def run(*flags):
        command = [sys.executable, "-m", "pytest", "-q", *flags]
        return subprocess.run(command, cwd=work, env=environ, capture_output=True, text=True).stdout

    assert "1 passed" in run("--shapeguard-update")
    assert "(model) (Model): the values changed" in run()


KERAS = """
import os
os.environ["KERAS_BACKEND"] = "{backend}"
import numpy as np
import {library} as keras

NEW = True
layers = keras.layers

class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.supports_masking, self.inner = True, [layers.Dense(6), layers.Dense(6)]

    def build(self, shape):
        for name in ("scale", "shift")[:: -1 if NEW and EDIT == "swapped" else 1]:
            setattr(self, name, self.add_weight(name=name, shape=(6,), initializer="random_normal"))

    def call(self, x):
        h = self.inner[0](x) * self.scale + self.shift
        if NEW and EDIT == "training":
            h = 2 * h - {stop_gradient}(h)
        return x + self.inner[1](h)

def get_model():
    edit = EDIT if NEW else None
    if edit == "refactored":
        layers.Dense(1)(np.ones((1, 1), "float32"))
    x = tokens = keras.Input((5,), dtype="int32")
    x = layers.Embedding(9, 6, mask_zero=edit != "mask", name="embed")(x)
    x = Block()(x)
    x = layers.LSTM(6, return_sequences=True, name="lstm")(x) if EDIT == "mask" else x
    x = layers.BatchNormalization(momentum=0.5 if edit == "training" else 0.9, name="norm")(x)
    x = layers.Dropout(0.2 if edit == "forward" else 0.1, name="drop")(x)
    x = layers.GlobalAveragePooling1D(name="pool")(x)
    initializer = "he_normal" if edit == "training" else "glorot_uniform"
    l2 = keras.regularizers.L2(0.2 if edit == "forward" else 0.1)
    y = layers.Dense(3, kernel_initializer=initializer, kernel_regularizer=l2, name="head")(x)
    model = keras.Model(tokens, {{"scores": y}})
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5 if edit == "swapped" else 0.9))
    if EDIT == "refactored":
        model.get_layer("head").set_weights([np.arange(18).reshape(6, 3) / 9, np.zeros(3)])
    return model

def get_inputs():
    return (np.array([[1, 2, 3, 0, 0], [4, 5, 6, 7, 8]], "int32"),)
"""
KERAS_CAUSES = {
    "refactored": set(),
    "training": {("block", "gradient"), ("norm", "state"), ("head", "init")},
    "swapped": {("block", "params"), ("(step)", "update")},
    "forward": {("drop", "values"), ("drop", "random"), ("loss:(added)", "values"), ("loss:(added)", "loss")},
    "mask": {("embed", "layer")},
}


@pytest.mark.parametrize(
    ("library", "backend"), [("keras", "tensorflow"), ("keras", "torch"), ("tf_keras", "tensorflow")]
)
def test_keras_files_show_layers_masks_weights_and_gradients(sg, library, backend):
    stop_gradient = "keras.ops.stop_gradient" if library == "keras" else "keras.backend.stop_gradient"
    text = KERAS.format(library=library, backend=backend, stop_gradient=stop_gradient)
    cases = compare_sides(sg, {edit: f"{text}EDIT = {edit!r}\n" for edit in KERAS_CAUSES})
    assert {name: case["causes"] for name, case in cases.items()} == KERAS_CAUSES
    assert cases["refactored"]["status"] == "same" and cases["swapped"]["impact"]["checkpoint"]
