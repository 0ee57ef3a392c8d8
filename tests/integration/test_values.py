"""`--values` and `upgrade`, on real RETURNN."""

import pytest
from support import CONFIGS, PINNED, Shell, causes, compare_sides, with_option, write_config

DATA = {"data": {"dim": 6}, "classes": {"dim": 5, "sparse": True}}


def linear(source, **options):
    return {"class": "linear", "activation": "tanh", "n_out": 6, "from": source, **options}


def evaluated(source, code):
    return {"class": "eval", "from": source, "eval": code}


def looping(scale):
    unit = {
        "early": linear(["data:source", "prev:output"]),
        "middle": evaluated("early", f"source(0) * {scale}"),
        "output": linear("middle"),
    }
    return {"output": {"class": "rec", "from": "data", "unit": unit}}


def branching(scale, taken):
    flag = {"class": "compare", "from": "peak", "kind": "greater" if taken else "less", "value": 0.0}
    inner = {"class": "subnetwork", "from": "data", "subnetwork": {"output": evaluated("data", f"source(0) * {scale}")}}
    other = {"class": "activation", "activation": "tanh", "from": "data"}
    peak = {"class": "reduce", "from": "data", "mode": "max", "axes": ["B", "T", "F"]}
    return {
        "peak": peak,
        "output": {"class": "cond", "from": [], "condition": flag, "true_layer": inner, "false_layer": other},
    }


def with_variables(*names):
    made = ", ".join(f"{name}=self.add_param(tf.compat.v1.get_variable('{name}', (6, 6)))" for name in names)
    return {
        "output": evaluated(
            "data", f"(lambda **v: source(0) @ v['{min(names)}'] - source(0) @ v['{max(names)}'])({made})"
        )
    }


def after(code):
    return {
        "x": evaluated("data", code),
        "y": linear("x"),
        "output": linear("y"),
        "beside": linear("data", is_output_layer=True),
    }


FAILING = "tf.gather(source(0), [7, 8, 9])"
PYTHON_DRAW = (
    "source(0) + tf.cast(tf.reshape("
    "tf.compat.v1.py_func(lambda: __import__('random').random(), [], tf.float64), []), tf.float32)"
)
FAILS_WHEN_RUN = (
    "def _init(self, _usual=ActivationLayer.__init__, **kwargs):\n"
    "  _usual(self, **kwargs)\n"
    "  self.output.placeholder = tf.gather(self.output.placeholder, [7, 8, 9])\n"
    "ActivationLayer.__init__ = _init\n"
)
DEEP = {f"l{index}": linear(f"l{index - 1}" if index else "data", activation="relu", n_out=32) for index in range(40)}
PAIRS = {
    "chain": (after("source(0)"), after("source(0) * 1.01")),
    "padding": (
        after("source(0)"),
        after("tf.where(source(0, as_data=True).get_sequence_mask_broadcast(), source(0), 0.)"),
    ),
    "loop": (looping(1), looping(2)),
    "branch": (branching(1, True), branching(2, True)),
    "idle": (branching(1, False), branching(2, False)),
    "random": (
        {
            "a": linear("data", dropout=0.3),
            "output": evaluated("a", "source(0) + tf.random.normal(tf.shape(source(0)))"),
        },
    )
    * 2,
    "dropout": ({"output": linear("data", dropout=0.1)}, {"output": linear("data", dropout=0.2)}),
    "python_draw": (after(PYTHON_DRAW),) * 2,
    "behind_a_draw": (after(PYTHON_DRAW), {**after(PYTHON_DRAW), "y": linear("x", activation="relu")}),
    "turns_random": (after("source(0)"), after(PYTHON_DRAW)),
    "other_draw": (after(PYTHON_DRAW), after(PYTHON_DRAW.replace(".random()", ".gauss(0, 1)"))),
    "renamed": (with_variables("a", "b"), with_variables("c", "d")),
    "reordered": (with_variables("a", "b"), with_variables("b", "a")),
    "stops": (after("source(0)"), after(FAILING)),
    "never_ran": (after(FAILING),) * 2,
    "python_fails": (after(PYTHON_DRAW.replace(".random()", ".choice([])")),) * 2,
    "hidden": (branching(2, True), branching(3, True)),
    "deep": tuple({**DEEP, "output": evaluated("l39", code)} for code in ("source(0)", "tf.roll(source(0), 1, 1)")),
}


@pytest.fixture(scope="module")
def compared(tmp_path_factory, shared):
    """Each pair of networks as one config, compared with itself under another value of `side`."""
    folder = tmp_path_factory.mktemp("pairs")
    for name, pair in PAIRS.items():
        before = "import tensorflow as tf\ntf.compat.v1.enable_control_flow_v2()" if name == "hidden" else ""
        write_config(folder / f"{name}.config", f"{pair!r}[config.int('side', 1)]", before, DATA)
    return compare_sides(Shell(folder, shared / "cache"), {})


@pytest.mark.parametrize(
    ("name", "cause", "effects"),
    [
        ("chain", "x", {"y", "output"}),
        ("loop", "output/middle", {"output/early", "output/output", "output"}),
        ("branch", "output/true_layer/output", {"output/true_layer", "output"}),
        ("dropout", "output", set()),
        ("behind_a_draw", "y", {"output"}),
        ("turns_random", "x", {"y", "output"}),
        ("deep", "output", set()),
        ("stops", "x", set()),
    ],
)
def test_the_cause_is_the_first_layer_that_differs_on_equal_inputs(compared, name, cause, effects):
    changes = compared[name]["changes"]
    assert causes(changes) == {(cause, "values"), *([(cause, "random")] if name == "dropout" else [])}
    assert {change["layer"] for change in changes if change["caused_by"] == cause} == effects


@pytest.mark.parametrize("name", ["padding", "random", "python_draw", "idle"])
def test_padding_and_random_ops_cause_no_false_change(compared, name):
    assert (compared[name]["status"], compared[name]["changes"]) == ("same", [])
    unrun = {item["layer"] for item in compared[name]["not_run"]}
    expected = {"idle": {"output/true_layer", "output/true_layer/output"}}
    assert unrun == expected.get(name, set())


def test_a_renamed_variable_keeps_its_value(compared):
    assert {change["kind"] for change in compared["renamed"]["changes"]} == {"params"}
    assert compared["renamed"]["not_run"] == []


def test_other_draws_are_neither_an_alarm_nor_a_pass(compared):
    assert (compared["other_draw"]["status"], compared["other_draw"]["changes"]) == ("partial", [])
    assert compared["other_draw"]["run"]().code == 3


def test_variables_keep_their_values_in_another_order(compared):
    assert (compared["reordered"]["status"], compared["reordered"]["changes"]) == ("same", [])


def test_a_layer_that_cannot_be_read_leaves_its_change_to_the_one_around_it(compared):
    (change,) = compared["hidden"]["changes"]
    assert change["layer"] == "output" and "output/true_layer" in change["note"]


def test_a_layer_that_fails_is_never_unchanged(compared):
    case = compared["never_ran"]
    assert (case["status"], [item["layer"] for item in case["not_run"]]) == ("partial", ["x", "y", "output"])
    result = case["run"]()
    assert result.code == 3 and "not run: x (fails when run: InvalidArgumentError: indices" in result.out
    assert "not run: y, output (it needs x)" in result.out and "unchanged" not in result.out
    assert "no longer runs" in compared["stops"]["run"]().out


def test_an_op_that_fails_in_python_names_the_function_that_has_raised(compared):
    reason = compared["python_fails"]["not_run"][0]["reason"]
    assert "IndexError: Cannot choose from an empty sequence in choice: raise" in reason and "Traceback" not in reason


@pytest.mark.parametrize(
    ("name", "mode", "old", "new", "expected"),
    [
        ("softmax_axis_values", "eval", "1.20201125.213907", "1.20201126.234536", {("sm", "values")}),
        ("include_eos_lengths", "eval", "1.20211112.151740", "1.20211113.1124", {("output", "lengths")}),
    ],
)
def test_a_real_change_that_keeps_every_shape(sg, name, mode, old, new, expected):
    flags = ["diff", CONFIGS / f"{name}.config", "--mode", mode, "--base", f"pypi:{old}", "--rev", f"pypi:{new}"]
    assert causes(sg.json(*flags, "--values").json["changes"]) == expected
    without = sg(*flags)
    assert without.code == 0 and "Values and sequence lengths were not compared" in without.out


def test_a_loops_end_with_a_new_structure_does_not_hide_a_cause_in_the_loop(sg, work):
    for name, activation, end in (("a", "tanh", {"sparse": True, "dim": 2}), ("b", "relu", {"sparse": False})):
        unit = {
            "embed": linear("prev:output"),
            "state": linear(["embed", "prev:state"], activation=activation),
            "prob": {"class": "softmax", "from": "state", "target": "classes"},
            "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 2, "initial_output": 1},
            "end": {**evaluated("output", "tf.equal(source(0), -1)"), "out_type": {"dtype": "bool", **end}},
        }
        loop = {"class": "rec", "from": [], "target": "classes", "max_seq_len": 4, "unit": unit}
        write_config(work / f"{name}.config", {"output": loop}, extern_data=DATA)
    result = sg.json("diff", "b.config", "--base-config", "a.config", "--rev", PINNED, "--values", "--mode", "search")
    assert causes(result.json["changes"]) == {("output/end", "sparse"), ("output/state", "values")}


def test_bisect_passes_a_commit_that_cannot_run_and_reduces(sg, fork, work):
    network = {
        "x": linear("data"),
        "act": {"class": "activation", "activation": "relu", "from": "x"},
        "output": linear("act"),
    }
    config = write_config(work / "net.config", network)
    fork.filler(2)
    culprit = fork.patch("act", with_option("ActivationLayer", activation="elu"))
    fork.filler()
    fork.patch("broken", FAILS_WHEN_RUN)
    fork.patch("broken")
    fork.filler(3)
    result = sg.json("bisect", "start", "HEAD", config, "--repo", fork.path, "--values", "--reduce", "small.config")
    assert [(item["commit"], causes(item["changes"])) for item in result.json["culprits"]] == [
        (culprit, {("act", "values")})
    ]
    assert (result.code, result.json["reduced"]["layers"]) == (0, 1)


def test_goldens_with_and_without_values(sg, work):
    flags = [write_config(work / "net.config"), "--rev", PINNED]
    assert sg("record", *flags).code == 0
    result = sg("diff", *flags, "--values")
    assert result.code == 3 and "the golden has no values" in result.out
    assert sg("record", *flags, "--values").code == sg("diff", *flags, "--values").code == sg("diff", *flags).code == 0
    assert sg("diff", *flags, "--kind", "values").code == sg("diff", *flags, "--rtol", "nan").code == 2


def steps(sg, config, *flags):
    result = sg.json("upgrade", config, "--rev", PINNED, *flags)
    (case,) = result.json["cases"]
    return result.code, {step["to"]: step for step in case["steps"]}


def test_upgrade_reports_each_version(sg, work):
    network = {
        "conv": {"class": "conv", "from": "data", "filter_size": (3,), "padding": "same", "n_out": 4},
        "norm": {"class": "batch_norm", "from": "conv", "masked_time": True},
        "output": {"class": "window", "from": "norm", "window_size": 3},
    }
    code, found = steps(sg, write_config(work / "net.config", network, "behavior_version = 9"))
    assert code == 1 and list(found) == list(range(10, 31))
    told = {
        to: {(item["layer"], item["kind"]) for item in step["changes"]} for to, step in found.items() if step["changes"]
    }
    assert told == {10: {("conv", "params")}, 12: {("norm", "params")}, 18: {("output", "order")}}
    assert [to for to, step in found.items() if step["effect"] != "unaffected"] == [10, 12]
    assert [item["before"] for item in found[10]["changes"]] == [None]
    assert all(item["before"] and "v2_" in item["after"] for item in found[12]["changes"])


def test_upgrade_sees_values_and_tells_why_a_version_rejects_a_config(sg, work):
    code, found = steps(sg, CONFIGS / "zoneout.config", "--values")
    assert {to: causes(step["changes"]) for to, step in found.items() if step["changes"]} == {
        17: {("output", "values")}
    }
    implicit = write_config(work / "net.config", {"output": {"class": "copy"}})
    result = sg("upgrade", implicit, "--rev", PINNED)
    assert code == result.code == 1
    assert '0 to 30: rejected: layer output: RequirementNotSatisfied: Missing "from"' in result.out
