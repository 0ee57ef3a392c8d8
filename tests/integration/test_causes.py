"""Impact, causes on the same inputs, functions and what was not exercised, on a model library with two commits."""

import json
import re

import pytest
from filelock import FileLock
from support import PINNED, Library, Shell, by_config, causes

MODULE = """import types, torch
import returnn.frontend as rf
from torch import nn
from torch.nn import functional as F

def helper(x):
    return {helper}

def unused(x):
    return {unused}

def scaling(factor):
    def scaled(x):
        return {closure}
    return scaled

class First(nn.Module):
    def forward(self, x):
        return {first}

class Second(nn.Module):
    def forward(self, x):
        return {second}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.spare = First(), Second(), nn.Tanh()
        self.norm, self.out = nn.LayerNorm(4), nn.Linear(4, 4)
        {make}
    def forward(self, x):
        {forward}

def train_step(*, model, extern_data, **_):
    result = model(extern_data["data"].raw_tensor)
    result = result["logits"] if type(result) is dict else result[0] if type(result) is tuple else result
    rf.get_run_ctx().mark_as_loss(result.float().square().sum(), "l2")
"""
USUAL = {
    "helper": "x.tanh()",
    "unused": "x",
    "closure": "x * factor",
    "first": "x + 20",
    "second": "helper(x)",
    "make": "pass",
    "forward": "return self.out(self.second(self.norm(self.first(x))))",
}
HELD = "self.{} = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))"
LONGER = HELD.format("held").replace("))", "), nn.ReLU(), nn.Linear(4, 4))")
PARALLEL = "self.{}, self.{}, self.{} = (nn.Linear(4, 4) for _ in range(3))"
AS_TUPLE, AS_DICT = "return self.out(x), x.sin(), x.cos()", "return dict(b=x.cos(), a=x.sin(), logits=self.out(x))"
SUM = "return self.out(self.second(x) + self.spare(self.first(x)){})"
TABLE, ORDERS = "self.register_buffer('table', torch.tensor({}))", ([1.0, 2, 3, 5], [5.0, 3, 2, 1])
# For each model, the parts of MODULE before and after.
EDITS = {
    "grows": {"first": ("x + 20", "(x + 20).half().float()")},
    "two": {"first": ("x + 20", "x.abs() + 20"), "second": ("x.tanh()", "x.sin()")},
    "helper": {"helper": ("x.tanh()", "x.sin()"), "first": ("x + 20", "20 + x")},
    "one_element": {"second": ("x", "x + (torch.arange(x.numel()).view(x.shape) == 6) / 2")},
    "rounding": {"second": ("(x * 3 + 9000 - 9000).sin()", "((x + 3000) * 3 - 9000).sin()")},
    "less_precise": {"second": ("x.sin()", "(x + 30000 - 30000).sin()")},
    "behind_argmax": {
        "second": ("x * 1.0", "x * 1.001"),
        "forward": ("return self.out(x) + self.second(x).argmax(-1, True)",) * 2,
    },
    "object": {
        "second": ("types.SimpleNamespace(y=x)", "types.SimpleNamespace(y=-x)"),
        "forward": ("return self.out(self.second(x).y)",) * 2,
    },
    "renamed": {
        "make": (HELD.format("old"), HELD.format("new")),
        "forward": ("return self.old(x)", "return self.new(x)"),
    },
    "renamed_and_edited": {
        "make": (HELD.format("old"), HELD.format("new")),
        "forward": ("return self.second(self.old(x))", "return self.second(self.new(x))"),
        "second": ("x", "x * 2"),
    },
    "shifted": {
        "make": (LONGER, LONGER.replace("nn.ReLU()", "nn.ReLU(), nn.Identity(), nn.Identity()", 1)),
        "forward": ("return self.held(x)",) * 2,
    },
    "renamed_and_shifted": {
        "make": (
            LONGER,
            LONGER.replace("held", "new").replace("nn.ReLU()", "nn.ReLU(), nn.Identity(), nn.Identity()", 1),
        ),
        "forward": ("return self.held(x)", "return self.new(x)"),
    },
    "swapped": {
        "make": ("self.other = nn.Linear(4, 4)",) * 2,
        "forward": ("return self.out(self.other(x))", "return self.other(self.out(x))"),
    },
    "new_mask": {
        "make": (
            "pass",
            "self.mask = type('Mask', (nn.Module,), {'forward': lambda _, x: x * (torch.rand_like(x) > 0.1)})()",
        ),
        "forward": ("return self.out(x)", "return self.out(self.mask(x))"),
    },
    "state_of_a_moved_call": {
        "make": ("self.held = nn.BatchNorm1d(4)",) * 2,
        "forward": (
            "held = self.held; held.num_batches_tracked += self.training; return F.batch_norm("
            "x.mT, held.running_mean, held.running_var, held.weight, held.bias, self.training, 0.2).mT",
            "return self.held(x.mT).mT",
        ),
    },
    "traded_rates": {
        "first": ("x * (torch.rand(()) > 0.1)", "x * (torch.rand(()) > 0.3)"),
        "second": ("x * (torch.rand(()) > 0.3)", "x * (torch.rand(()) > 0.1)"),
        "forward": ("return self.out(x + self.first(x) + self.second(x))",) * 2,
    },
    "less_precise_state": {
        "make": ("self.register_buffer('spread', torch.zeros(4))",) * 2,
        "forward": tuple(
            f"y = (x + 300).flatten(0, 1); self.spread += self.training * ({formula}); return self.out(x)"
            for formula in ("y.var(0, False)", "y.square().mean(0) - y.mean(0).square()")
        ),
    },
    "scalar": {"forward": ("return self.out(x), x.mean()", "return self.out(x), x.mean() * 2")},
    "only_in_eval": {
        "forward": tuple(f"return self.out(x), None if self.training else x * {factor}" for factor in (1, 2))
    },
    "later_item": {
        "forward": tuple(f"return self.out(x), [x[:, 0], *(x * {factor}).unbind(1)]" for factor in (1, 2)),
    },
    "only_argmax": {
        "second": ("x", "x * 2"),
        "forward": ("return self.second(x).argmax(-1) + 1",) * 2,
    },
    "now_a_buffer": {
        "make": ("self.gain = nn.Parameter(torch.ones(4))", "self.register_buffer('gain', torch.ones(4))"),
        "forward": ("return self.out(x * self.gain)",) * 2,
    },
    "table": {"make": tuple(map(TABLE.format, ORDERS)), "forward": ("return self.out(x * self.table)",) * 2},
    "table_after_a_draw": {
        "make": tuple("import random; random.random(); " + TABLE.format(order) for order in ORDERS),
        "forward": ("return self.out(x * self.table)",) * 2,
    },
    "first_values": {"make": tuple(f"self.out.bias = nn.Parameter(torch.tensor({order}))" for order in ORDERS)},
    "own_generator": {
        "make": ("import numpy; self.out.bias.data.copy_(torch.tensor(numpy.random.default_rng().normal(size=4)))",)
        * 2,
        "helper": ("x.tanh()", "torch.tanh(x)"),
    },
    "closure": {"closure": ("x * factor", "x.sin() * factor"), "helper": ("scaling(2)(x) + 1", "1 + scaling(2)(x)")},
    "captured": {"helper": ("scaling(2)(x)", "scaling(3)(x)")},
    "constructor": {
        "make": ("self.factor = 1", "self.factor = 2"),
        "helper": ("x.tanh()", "torch.tanh(x)"),
        "forward": ("return self.out(helper(x * self.factor))",) * 2,
    },
    "to_dict": {"forward": (AS_TUPLE, AS_DICT)},
    "from_dict_and_edited": {"forward": (AS_DICT, AS_TUPLE.replace("sin", "tanh"))},
    "exchanged_keys": {"forward": (AS_DICT, AS_DICT.replace("b=x.cos(), a=", "a=x.cos(), b="))},
    "renamed_and_reordered": {
        "make": (PARALLEL.format("q", "k", "v"), PARALLEL.format("key", "value", "query")),
        "forward": (
            "return self.q(x) * self.k(x).tanh() + self.v(x)",
            "return self.value(x) + self.key(x).tanh() * self.query(x)",
        ),
    },
    "refactor_beside_an_edit": {
        "make": ("self.spare = nn.ReLU()",) * 2,
        "first": ("x.tanh()", "x.tanh() * 2"),
        "second": ("x.sin()", "x.cos()"),
        "forward": (SUM.format(""), SUM.format(" / 2")),
    },
    "transposed_beside_an_edit": {
        "first": ("x.tanh()", "x.tanh().mT"),
        "second": ("x.sin()", "x.cos()"),
        "forward": (SUM.format(""), SUM.format(".mT")),
    },
    "diluted_beside_an_edit": {
        "first": ("x.tanh().mT", "x.sigmoid().mT"),
        "second": ("x.sin()", "x.cos()"),
        "forward": (SUM.format(".mT * 1e-5"),) * 2,
    },
    "not_run": {"unused": ("x", "x * 2"), "helper": ("x.tanh()", "x.tanh()  # A comment is no edit.")},
}
CONFIG = """#!returnn.py
from mlib.{name} import Model, train_step
backend = "torch"
extern_data = {{"data": {{"dim": 4}}}}
def get_model(**_):
    return Model()
"""


class Edited:
    """The library, and a shell beside it."""

    def __init__(self, folder, cache):
        self.shell, self.flags = (
            Shell(folder, cache, is_warm=True),
            ["--repo", "repo", "--package", "mlib", "--returnn", PINNED],
        )
        if not folder.exists():
            folder.mkdir()
            library = Library.create(folder / "repo")
            for side in (0, 1):
                for name, parts in EDITS.items():
                    own = {key: sides[side] for key, sides in parts.items()}
                    library.write({f"mlib/{name}.py": MODULE.format(**{**USUAL, **own})})
                    (folder / f"{name}.config").write_text(CONFIG.format(name=name))
                library.commit(f"Side {side}")
        self.result = json.loads(self.diff(*EDITS, flags=["--values", "--format", "json"]).out)

    def diff(self, *names, flags=("--values",), base=("--base", "HEAD~")):
        return self.shell("diff", *(f"{name}.config" for name in names), *self.flags, *base, "--rev", "HEAD", *flags)

    def case(self, name):
        return by_config(self.result["cases"])[f"{name}.config"]

    def changes(self, name):
        return [change for change in self.result["changes"] if change["config"] == f"{name}.config"]

    def cause(self, name, layer):
        return next(item for item in self.changes(name) if item["layer"] == layer and not item["caused_by"])


@pytest.fixture(scope="module")
def edited(shared):
    with FileLock(shared / "edited.lock"):
        return Edited(shared / "edited", shared / "cache")


@pytest.mark.parametrize(
    ("name", "expected", "affected"),
    [
        ("grows", {("first", "values")}, "inference training"),
        ("two", {("first", "values"), ("second", "values")}, "inference training"),
        ("helper", {("second", "values")}, "inference training"),
        ("object", {("second", "values")}, "inference training"),
        ("rounding", set(), ""),
        ("less_precise", {("second", "values")}, "inference training"),
        ("behind_argmax", {("second", "values")}, ""),
        ("renamed", {("new", "params")}, "checkpoint"),
        ("renamed_and_edited", {("new", "params"), ("second", "values")}, "checkpoint inference training"),
        ("shifted", {("held", "params")}, "checkpoint"),
        ("swapped", {("(model)", "values")}, "inference training"),
        ("new_mask", {("mask", "random")}, "training"),
        ("state_of_a_moved_call", {("held", "state")}, "training"),
        ("traded_rates", {("first", "random"), ("second", "random")}, "training"),
        ("less_precise_state", {("(model)", "state")}, "training"),
        ("scalar", {("(model)", "values")}, "inference"),
        ("only_in_eval", {("(model)", "values")}, "inference"),
        ("later_item", {("(model)", "values")}, "inference"),
        ("now_a_buffer", {("(model)", "params")}, "training"),
        ("table", {("(model)", "values"), ("(model)", "init")}, "inference training"),
        ("table_after_a_draw", {("(model)", "values"), ("(model)", "init")}, "inference training"),
        ("first_values", {("out", "init")}, "training"),
        ("own_generator", set(), ""),
        ("to_dict", set(), ""),
        ("from_dict_and_edited", {("(model)", "values")}, "inference"),
        ("exchanged_keys", {("(model)", "values")}, "inference"),
        ("renamed_and_reordered", {(name, "params") for name in ("query", "key", "value")}, "checkpoint"),
        ("refactor_beside_an_edit", {("second", "values")}, "inference training"),
        ("transposed_beside_an_edit", {("second", "values")}, "inference training"),
        ("diluted_beside_an_edit", {("first", "values"), ("second", "values")}, "inference training"),
        ("not_run", set(), ""),
    ],
)
def test_the_causes_are_the_edited_layers_and_the_impact_is_theirs(edited, name, expected, affected):
    case = edited.case(name)
    assert causes(edited.changes(name)) == expected and case["status"] == ("changed" if expected else "same")
    assert case["impact"] == {part: part in affected for part in ("checkpoint", "inference", "training")}
    assert case["in_float64"] == (name == "rounding")


def test_a_helper_is_named_with_its_line_although_another_function_was_edited_too(edited):
    cause = edited.cause("helper", "second")
    assert (cause["function"], cause["file"], cause["line"]) == ("mlib.helper.helper", "mlib/helper.py", 7)
    assert [edited.cause("two", layer)["function"] for layer in ("first", "second")] == [
        "mlib.two.First.forward",
        "mlib.two.Second.forward",
    ]


def test_a_closure_is_named_for_its_edit_and_not_for_what_it_has_captured(edited):
    assert edited.cause("closure", "second")["function"] == "mlib.closure.scaling"
    assert edited.cause("captured", "second")["function"] == "mlib.captured.helper"


def test_a_helper_that_computes_the_same_is_not_blamed(edited):
    assert edited.cause("constructor", "(model)")["function"] is None


def test_an_argmax_that_agrees_neither_excuses_an_edit_nor_clears_the_outputs(edited):
    case = edited.case("only_argmax")
    assert (case["status"], case["impact"]["inference"]) == ("changed", None)


def test_a_difference_has_its_count_and_its_place(edited):
    found = edited.cause("one_element", "second")["difference"]
    largest = found["largest_absolute"]
    assert (found["differing"], found["elements"], largest["index"]) == (1, 4 * (12 + 17 + 7), [0, 1, 2])
    assert largest["difference"] == pytest.approx(0.5) == largest["after"] - largest["before"]
    assert found["largest_relative"]["difference"] == pytest.approx(0.5 / abs(largest["before"]))
    text = edited.diff("one_element")
    assert text.out.startswith("Impact: checkpoints load, outputs differ, training differs.\n") and not text.err
    assert "1 of 144 elements differ" in text.out and "at [0, 1, 2]" in text.out and "fingerprint" not in text.out


def test_a_rename_is_one_line(edited):
    (change,) = edited.changes("renamed")
    assert change["renamed"] == {f"old.{key}": f"new.{key}" for key in ("0.bias", "0.weight", "2.bias", "2.weight")}
    shifted = edited.cause("shifted", "held")["renamed"]
    assert (shifted["held.2.bias"], shifted["held.4.bias"]) == ("held.4.bias", "held.6.bias")
    (line,) = [line for line in edited.diff("renamed").out.splitlines() if "new." in line]
    assert "renamed old.0.bias, " in line and "-> new.0.bias, " in line and "checkpoints no longer fit" in line


def test_a_renamed_container_whose_indices_shift_is_matched_by_position(edited):
    assert edited.case("renamed_and_shifted")["impact"] == {"checkpoint": True, "inference": False, "training": False}


def test_parallel_layers_are_renamed_by_what_they_compute(edited):
    found = {new: old for item in edited.changes("renamed_and_reordered") for old, new in item["renamed"].items()}
    assert [found[f"{name}.weight"] for name in ("query", "key", "value")] == ["q.weight", "k.weight", "v.weight"]


def test_impact_counts_only_the_cases_that_have_one(edited):
    assert edited.diff("behind_argmax").code == edited.diff("renamed", flags=["--impact"]).code == 1
    result = edited.diff("behind_argmax", flags=["--impact"])
    assert result.code == 0 and "Not counted, as they have no impact: the changes in behind_argmax" in result.out
    refused = edited.diff("renamed", flags=["--impact", "--no-values"])
    assert refused.code == 2 and "Leave out --no-values" in refused.err


def test_unchanged_comes_with_what_was_not_exercised(edited):
    assert edited.result["lines_not_run"] == [{"file": "mlib/not_run.py", "function": "unused", "lines": [10]}]
    assert {
        "the modules that were never called: spare",
        "changed lines that no case ran: mlib/not_run.py:10 (unused)",
    } < set(edited.case("not_run")["not_exercised"])
    (line,) = [line for line in edited.diff("not_run").out.splitlines() if line.startswith("Not exercised: ")]
    assert "changed lines that no case ran" in line and "never called: spare" in line


def test_a_golden_tells_what_it_can(edited, tmp_path):
    names, golden = ["grows", "renamed_and_edited", "not_run", "only_in_eval"], ["--golden", tmp_path]
    edited.shell("record", *(f"{name}.config" for name in names), *edited.flags, *golden, "--rev", "HEAD~", "--values")
    result = edited.diff(*names, base=golden, flags=["--values", "--format", "json"]).json
    assert causes(result["changes"]) == {
        ("new", "params"),
        *((name, "values") for name in ("first", "second", "(model)")),
    }
    assert edited.diff("only_in_eval", base=golden, flags=[]).code == 0
    assert {"file": "mlib/not_run.py", "function": "unused", "lines": [10]} in result["lines_not_run"]
    estimate = re.search(r"differ by roughly (\S+) of their size", edited.diff("renamed_and_edited", base=golden).out)
    assert 0.2 <= float(estimate[1]) <= 0.8


def test_a_drift_is_a_range_and_a_rename_does_not_hide_a_culprit(library, sg):
    def commit(factor, name="old", second="x"):
        parts = {"first": f"x * {factor}", "second": second, "make": HELD.format(name)}
        forward = f"return self.second(self.{name}(self.norm(x))) + self.first(x).detach().mean(1, True) * 0 + 1"
        library.write({"mlib/net.py": MODULE.format(**{**USUAL, **parts, "forward": forward})})
        return library.commit("Edit")

    (library.path.parent / "net.config").write_text(CONFIG.format(name="net"))
    start = commit(1)
    drift = [commit(1 + step * 6e-5) for step in range(1, 5)]
    edit, rename = commit(1.00024, second="x * 2"), commit(1.00024, "new", "x * 2")
    flags = [*library.flags()[:-1], "train", "--values"]
    result = sg.json("bisect", start, "HEAD", "net.config", *flags)
    found = [
        (item["commit"], item["candidates"], item["drift"], causes(item["changes"])) for item in result.json["culprits"]
    ]
    assert result.code == 3 and found == [
        (None, drift, True, {("first", "values")}),
        (edit, [], False, {("second", "values")}),
        (rename, [], False, {("new", "params")}),
    ]
    assert "A drift over 4 revisions" in sg("bisect", start, drift[-1], "net.config", *flags, "--scan").out


NET = """#!rnn.py
use_tensorflow = True
new = config.int("side", 1)
extern_data = {{"data": {{"dim": 6}}, "classes": {{"dim": 4, "sparse": True}}}}
network = {{
    "first": {{"class": "eval", "from": "data", "eval": ["source(0) + 20", {first!r}][new]}},
    "norm": {{"class": "layer_norm", "from": "first"}},
    "same": {{"class": "copy", "from": "norm"}},
    "second": {{"class": "eval", "from": "same", "eval": {second!r}[new]}},
    "output": {{"class": "softmax", "from": "second", "target": "classes", "loss": "ce"}},
}}
{more}
"""
MASK = """
network["mask"] = {"class": "compare", "from": "norm", "kind": "greater", "value": 0}
sparse = {"set_sparse": False} if new else {"set_sparse": True, "set_sparse_dim": 2}
network["flag"] = {"class": "reinterpret_data", "from": "mask", **sparse}
network["pick"] = {"class": "switch", "condition": "flag", "true_from": "second", "false_from": 0.0}
network["output"]["from"] = "pick"
"""


def net(first="source(0) + 20", second=("source(0)",) * 2, more=""):
    return NET.format(first=first, second=second, more=more)


def test_a_net_dict_is_judged_layer_by_layer_too(sg, work):
    texts = {
        "grows": net('tf.cast(tf.cast(source(0) + 20, "float16"), "float32")'),
        "two": net("tf.abs(source(0)) + 20", ("source(0)", "source(0) * 2")),
        "rounding": net(second=("source(0) * 3 + 9000 - 9000", "(source(0) + 3000) * 3 - 9000")),
        "tags": net(more=MASK),
    }
    for name, text in texts.items():
        (work / f"{name}.config").write_text(text)
    result = sg.json("diff", ".", "--base", PINNED, "--rev", PINNED, "--base-set", "side=0", "--impact").json
    found = {
        name: (case["status"], causes(item for item in result["changes"] if item["config"] == name))
        for name, case in by_config(result["cases"]).items()
    }
    assert found == {
        "grows.config": ("changed", {("first", "values")}),
        "two.config": ("changed", {("first", "values"), ("second", "values")}),
        "rounding.config": ("same", set()),
        "tags.config": ("same", {("flag", "sparse"), ("flag", "feature_axis")}),
    }
