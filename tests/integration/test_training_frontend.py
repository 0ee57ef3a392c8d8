"""The training step of PyTorch models, in RETURNN's own engine."""

import json
import shutil

import pytest
from filelock import FileLock
from support import CONFIGS, PINNED, Shell, causes, compare_sides

CONFIG = """#!returnn.py
import random, numpy, torch
import returnn.frontend as rf
from torch import nn
from torch.nn import functional as F
backend = "torch"
new = config.int("side", 1)
extern_data = {{"data": {{"dim": 8}}, "classes": {{"dim": 4, "sparse": True}}}}

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(8, 8)
        {make}
    def forward(self, x):
        {forward}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.block, self.beside, self.last = nn.Linear(8, 8), Block(), nn.Tanh(), nn.Linear(8, 5)
    def forward(self, x):
        x = self.first(x)
        return self.last(self.block(x) + self.beside(x))

def get_model(**_):
    return Model()

def train_step(*, model, extern_data, **_):
    data, classes, context = extern_data["data"], extern_data["classes"], rf.get_run_ctx()
    frames, labels = (item.dims[1].dyn_size_ext.raw_tensor for item in (data, classes))
    logits = model(data.raw_tensor)
    {step}
{more}
"""


def model(
    forward="return self.inner(x)", make="pass", step='context.mark_as_loss(logits.square().sum(), "l2")', more=""
):
    return CONFIG.format(forward=forward, make=make, step=step, more=more)


def loss(options):
    return model(step=f'context.mark_as_loss(logits.square().sum(), "l2", {options})')


def trained(optimizer, more=""):
    return model(more=f"optimizer = {optimizer}\nlearning_rate = 1e-5\n{more}")


CTC = (
    "scores = logits[:, ::4].log_softmax(-1).transpose(0, 1); {check}"
    "context.mark_as_loss(F.ctc_loss(scores, classes.raw_tensor.clamp(1, 3), (frames + 3) // 4, labels, "
    "blank=4 * new, zero_infinity=True), 'ctc')"
)
RESCALED_GRADIENT = "x = self.inner(x); return x.detach() + (x - x.detach()) * (1 + new / 20)"
WARM_UP = "def dynamic_learning_rate(global_train_step, **_): return min(global_train_step / (2000 + 500 * new), 1)"
# An optimizer imports PyTorch's compiler, and only that imports `torch.distributed.tensor`.
OWN_OPTIMIZER = """
class Own(torch.optim.Adam):
    def step(self):
        assert torch.distributed.tensor.DTensor
        super().step()

optimizer = {"class": Own, "betas": (0.9, 0.98 + new / 100)}
"""
WRAPPED_OPTIMIZER = """
class Wrapper(torch.optim.Adam):
    def __init__(self, params, lr):
        vars(self).update(vars(torch.optim.Adam(params, lr, betas=(0.9, 0.98 + new / 100))))
        assert torch.distributed.tensor.DTensor

optimizer = {"class": Wrapper}
"""
STOCK_OPTIMIZER = """
import sys
optimizer = {"class": "adam", "betas": (0.9, 0.98 + new / 100)}
def dynamic_learning_rate(**_):
    assert "torch._dynamo" not in sys.modules
    return 1e-3
"""
CHANGES = {
    "scale": (loss("scale=0.3 + new"), {("loss:l2", "loss")}),
    "as_error": (
        model(step='for name in "ab": context.mark_as_loss(logits.square().sum(), name, as_error=name == "a" * new)'),
        {("loss:a", "loss")},
    ),
    "normalised": (loss("use_normalized_loss=bool(new)"), {("loss:l2", "loss")}),
    "blank": (model(step=CTC.format(check="")), {("loss:ctc", "values"), ("loss:ctc", "loss")}),
    "blank_with_labels_checked": (
        model(step=CTC.format(check="assert labels.max() <= len(scores); ")),
        {("loss:ctc", "values"), ("loss:ctc", "loss")},
    ),
    "detached_input": (model("return self.inner(x.detach() if new else x)"), {("block", "gradient")}),
    "detached_output": (model("return (torch.detach if new else torch.clone)(self.inner(x))"), {("block", "gradient")}),
    "rescaled_gradient": (model(RESCALED_GRADIENT), {("block", "gradient")}),
    "momentum": (
        model("return self.norm(x.mT).mT", "self.norm = nn.BatchNorm1d(8, momentum=0.1 + new / 100)"),
        {("block.norm", "state")},
    ),
    "state_in_eval": (
        model("self.calls += int(self.training or new); return x", "self.register_buffer('calls', torch.tensor(0))"),
        {("block", "state")},
    ),
    "constant_buffer": (
        model("return x / self.heat", "self.register_buffer('heat', torch.tensor(1.0 + new), False)"),
        {("block", "values")},
    ),
    "alias": (model(make="setattr(self, 'head' if new else 'out', self.inner)"), {("block", "params")}),
    "gain": (model(make="nn.init.xavier_uniform_(self.inner.weight, 1 + new / 20)"), {("block.inner", "init")}),
    "family": (
        model(
            make="nn.init.normal_(self.inner.bias, std=3**-0.5) if new else nn.init.uniform_(self.inner.bias, -1, 1)"
        ),
        {("block.inner", "init")},
    ),
    "orthogonal_gain": (model(make="nn.init.orthogonal_(self.inner.weight, 1 + new / 20)"), {("block.inner", "init")}),
    "constant_init": (model(make="nn.init.constant_(self.inner.bias, new / 1000)"), {("block.inner", "init")}),
    "shared_mask": (
        model("return x * F.dropout(torch.ones_like(x[:, :1] if new else x), 0.1, self.training)"),
        {("block", "random")},
    ),
    "rate_in_python": (
        model("return x if numpy.random.rand() < 0.1 + new / 50 else self.inner(x)"),
        {("block", "random")},
    ),
    "rate_of_an_item": (
        model("return x if torch.rand(1).item() < 0.1 + new / 50 else self.inner(x)"),
        {("block", "random")},
    ),
    "rare_branch": (model("return x * (2 + new) if random.random() > 0.999 else self.inner(x)"), {("block", "random")}),
    "rare_fill": (model("return x.masked_fill(torch.rand_like(x) < 0.01, new)"), {("block", "random")}),
    "fill_of_another_modules_mask": (
        model("return x.masked_fill(self.drop(torch.ones_like(x)) == 0, new)", "self.drop = nn.Dropout(0.1)"),
        {("block", "random")},
    ),
    "rare_crash": (model("return x.typo if random.random() < 0.1 and new else x"), {("block", "values")}),
    "rare_loss": (loss("scale=1 + new * (random.random() < 0.2)"), {("loss:l2", "loss")}),
    "temperature": (model("return x + torch.multinomial((x[0, 0] * (1 + new)).softmax(0), 1)"), {("block", "random")}),
    "other_gate": (model(make="self.inner.bias.data[2 * new : 2 * new + 2] = 1"), {("block.inner", "init")}),
    "clipping_at_a_tiny_rate": (
        trained("{'class': 'adam'}", "learning_rate = 1e-9; gradient_clip_global_norm = 5.0 * new"),
        {("train_step", "update")},
    ),
    "switch_of_the_optimizer": (
        trained("{'class': 'radam', 'decoupled_weight_decay': bool(new)}"),
        {("train_step", "update")},
    ),
    "own_optimizer": (model(more=OWN_OPTIMIZER), {("train_step", "update")}),
    "wrapped_optimizer": (model(more=WRAPPED_OPTIMIZER), {("train_step", "update")}),
    "stock_optimizer_without_the_compiler": (model(more=STOCK_OPTIMIZER), {("train_step", "update")}),
    "peak_of_the_schedule": (
        trained("{'class': 'sgd'}", "num_epochs = 3; learning_rates = [1e-4, 1e-3 * (1 + new), 1e-5]"),
        {("train_step", "update")},
    ),
    "padding_row": (model("return x", "self.table = nn.Embedding(500, 8, 0 if new else None)"), {("block", "init")}),
    "warm_up": (trained("{'class': 'sgd'}", WARM_UP), {("train_step", "update")}),
    "largest_width": (model("return x * torch.randint(2, 8 + new, ())"), {("block", "random")}),
    "decay": (trained("{'class': 'adamw', 'weight_decay': 1e-6 * (1 + new)}"), {("train_step", "update")}),
    "clipping": (trained("{'class': 'adam'}", "gradient_clip_global_norm = 5.0 + new"), {("train_step", "update")}),
    "long": (model("return x * (torch.arange(x.shape[1]) < 200 + new)[:, None]"), {("block", "values")}),
    "short": (model("return x + (new and x.shape[1] < 4)"), {("block", "values")}),
    "rejects_short": (model("assert x.shape[1] > 4 * new; return x"), {("block", "values")}),
    "behind_a_logarithm": (model("return self.inner(x.log().mean(1, True) + x) * (1 + new)"), {("block", "values")}),
    "autocast": (model(more="torch_amp = 'bfloat16' if new else None"), {("first", "dtype")}),
    "small_under_autocast": (
        model("return self.inner(x) * (1 + new / 1000)", more="torch_amp = 'bfloat16'"),
        {("block", "values")},
    ),
    "hook": (
        model(
            "return x * self.factor",
            "self.factor = 1",
            more="def epoch_start(model, **_): model.block.factor = 1 + new",
        ),
        {("block", "values")},
    ),
    "lazy": (model("return self.lazy(x) * (1 + new)", "self.lazy = nn.LazyLinear(8)"), {("block", "values")}),
    "vmap": (model("return torch.vmap(self.inner)(x) * (1 + new)"), {("block", "values")}),
    "compiled": (
        model("return self.fast(x) * (1 + new)", "self.fast = torch.compile(nn.Linear(8, 8))"),
        {("block", "values")},
    ),
    "flex_attention": (
        model(
            "from torch.nn.attention.flex_attention import flex_attention; x = self.inner(x)[:, None]; "
            "return flex_attention(x, x, x, lambda score, *places: score * (1 + new))[:, 0]"
        ),
        {("block", "values")},
    ),
}
REFACTORS = {
    "mask_turned_round": model("return x * (torch.rand_like(x) >= 0.1 if new else torch.rand_like(x) < 0.9)"),
    "dropout_by_hand": model("return x * (torch.rand_like(x) > 0.2) / 0.8 if new else F.dropout(x, 0.2)"),
    "dropout_transposed": model("return F.dropout(x.mT, 0.2).mT if new else F.dropout(x, 0.2)"),
    "one_of_two_choices_vectorized": model(
        "n = torch.randint(0, 4, ()); return x * (torch.rand(()) > 0.5) + (torch.ones(8) < n if new else n > 1)"
    ),
    "no_draw_at_rate_0": model("return x if new else x * torch.floor(1 + torch.rand_like(x))"),
    "other_initial_draws": model(make="torch.rand(7 * new); nn.init.orthogonal_(self.inner.weight)"),
    "random_buffer": model(
        "return x @ self.table", "torch.rand(new); self.register_buffer('table', torch.randn(8, 8))"
    ),
    "optimizer_with_copies": trained("{'class': 'adagrad'}"),
    "recomputed": model(
        "from torch.utils.checkpoint import checkpoint; run = lambda x: F.dropout(x.tanh(), 0.1); "
        "return checkpoint(run, x, use_reentrant=False) if new else run(x)"
    ),
    "bias_before_a_norm": model(
        "x = self.inner(x); return F.layer_norm(x.mT, x.shape[1:2]).mT if new else "
        "(x - x.mean(1, True)) * (x.var(1, False, True) + 1e-5).rsqrt()"
    ),
}
OTHERS = {
    "dead": model("return self.inner(x).sigmoid().round() * 0"),
    "zero_loss": model(step='context.mark_as_loss(logits.sum() * 0, "none")'),
    "limited": model("assert 4 < x.shape[1] < 100; return x"),
    "scheduled": model("return x * (1 + new * (rf.get_run_ctx().step < 500))"),
    "broken_backward": model("x = x.exp(); x += 1; return x"),
}


@pytest.fixture(scope="module")
def compared(shared):
    texts = {**{name: text for name, (text, _) in CHANGES.items()}, **REFACTORS, **OTHERS}
    # The workers share the folder, and with it the cached builds.
    (folder := shared / "frontend_steps").mkdir(exist_ok=True)
    with FileLock(shared / "frontend_steps.lock"):
        return compare_sides(Shell(folder, shared / "cache"), texts)


@pytest.mark.parametrize("name", CHANGES)
def test_an_edit_is_found_in_its_layer(compared, name):
    assert causes(compared[name]["changes"]) == CHANGES[name][1]


@pytest.mark.parametrize("name", REFACTORS)
def test_a_refactor_is_quiet(compared, name):
    assert (compared[name]["status"], compared[name]["changes"]) == ("same", [])


def test_the_layers_below_a_gradient_that_changed_are_its_effects(compared):
    effects = {change["layer"] for change in compared["rescaled_gradient"]["changes"] if change["caused_by"]}
    assert effects == {"block.inner", "first"}


@pytest.mark.parametrize(
    ("name", "layer", "reason"),
    [
        ("dead", "block", "it is constant on every batch"),
        ("zero_loss", "loss:none", "its loss is 0 on every batch"),
        ("broken_backward", "train_step", "the backward pass: fails when run: RuntimeError: one of the variables"),
    ],
)
def test_a_run_that_proves_nothing_is_partial(compared, name, layer, reason):
    (gap,) = compared[name]["not_run"]
    assert (compared[name]["status"], gap["layer"]) == ("partial", layer) and gap["reason"].startswith(reason)


def test_batches_that_both_sides_reject_are_left_out_and_named(compared):
    case = compared["limited"]
    left_out = [text.split()[1] for text in case["not_exercised"] if "batch (block rejects it" in text]
    assert (case["status"], left_out) == ("same", ["long", "short"])


def test_a_model_that_reads_the_step_says_so_and_step_sets_it(compared):
    case = compared["scheduled"]
    assert (
        case["status"] == "same"
        and "(read in scheduled.config:16; only step 1000000 was tried" in case["not_exercised"][1]
    )
    assert not any("step" in text for text in compared["scale"]["not_exercised"])
    early = case["run"]("--step", "0")
    assert early.code == 1 and "block (Block): the values changed" in early.out and "only step 0 was tried" in early.out


def test_a_golden_keeps_its_step(sg, work):
    (work / "net.config").write_text(OTHERS["scheduled"])
    flags = ["net.config", "--rev", PINNED]
    assert sg("record", *flags, "--values", "--step", "7").code == sg("record", *flags).code == 0
    assert json.loads((work / "golden/net.config.golden").read_text().split("\n")[1])["step"] == 7
    assert sg("diff", *flags, "--values").code == 0 and sg("diff", *flags, "--values", "--set", "side=0").code == 1
    other = sg("diff", *flags, "--step", "8")
    assert other.code == 2 and "was recorded with --step 7" in other.err


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_the_frontend_runs_with_its_extension_which_is_compiled_once(sg, work):
    # RETURNN goes on in plain Python if its extension fails.
    (work / "net.config").write_text(model(make="from returnn.frontend import _native; assert _native._module"))
    for side, env in enumerate(({}, {"CXX": "false"})):
        (case,) = sg.json("show", "net.config", "--rev", PINNED, "--set", f"side={side}", env=env).json["cases"]
        assert (case["built"], case["error"]) == (True, None)


FORWARD = """#!returnn.py
import torch
import returnn.frontend as rf
from returnn.tensor import Dim, batch_dim
from returnn.torch.frontend.bridge import pt_module_to_rf_module
backend = "torch"
time, features = Dim(None, name="time"), Dim(6, name="features")
extern_data = {
    "data": {"dims": (batch_dim, time, features), "dtype": "float32"},
    "secret": {"dims": (batch_dim,), "dtype": "int32", "available_for_inference": False},
}
default_float_dtype = "float64"
packed_tensors = True
class Model(rf.Module):
    def __init__(self):
        self.first, self.second = (pt_module_to_rf_module(torch.nn.Dropout()) for _ in range(2))
        self.linear, self.raw = rf.Linear(features, features), torch.nn.Parameter(torch.ones(2))
def get_model(**_):
    return Model()
def forward_step(*, model, extern_data, **_):
    assert config.value("task", None) == "forward" and "secret" not in extern_data.data
    assert not model.first.pt_module.training and not model.second.pt_module.training
    assert rf.is_packed(extern_data["data"])
    rf.unpack(model.linear(extern_data["data"])).mark_as_default_output(shape=(batch_dim, time, features))
"""


def test_the_forward_step_gets_what_the_engine_gives_it(sg, work):
    (work / "net.config").write_text(FORWARD)
    (case,) = sg.json("show", "net.config", "--rev", PINNED, "--values").json["cases"]
    assert (case["error"], case["not_run"], case["not_exercised"]) == (
        None,
        [],
        ["the modules that were never called: first, second"],
    )
    layers = {layer["name"]: layer for layer in case["snapshot"]}
    assert (layers["linear"]["dtype"], layers["linear"]["values"]["lengths"]) == ("float64", [[12, 17, 7]])
    assert [item["name"] for item in layers["(model)"]["variables"]] == ["raw"]


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("pt_weight_decay_groups", "1.20230504.154037", "1.20230504.233443", {("1", "update")}),
        ("neg_rf_specaugment_vectorized", "1.20260722.224912", "1.20260726.165256", set()),
    ],
)
def test_a_real_commit_to_training(sg, name, old, new, expected):
    result = sg.json("diff", CONFIGS / f"{name}.config", "--base", f"pypi:{old}", "--rev", f"pypi:{new}", "--values")
    assert (result.code, causes(result.json["changes"])) == (int(bool(expected)), expected)
