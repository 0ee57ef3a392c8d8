"""`--checkpoint` and `--inputs`, on checkpoints that RETURNN itself has trained, and `--base-config`."""

import os
import pickle
import subprocess
import sys

import h5py
import numpy
import pytest
from filelock import FileLock
from support import PINNED, Shell, causes

from shapeguard.api import Guard, Options, UsageError
from shapeguard.probe.numerics import fingerprint
from shapeguard.report import render

LENGTHS = 9, 5, 11, 4
DATA = """#!rnn.py
import numpy
with numpy.load("batch.npz") as batch:
    _sequences = [
        {key: batch[key][index, :length] for key in ("data", "classes")}
        for index, length in enumerate(batch["data:size1"])
    ]
_sizes = {"data": (6, 2), "classes": (5, 1)}
train = eval = forward_data = {"class": "StaticDataset", "data": _sequences, "output_dim": _sizes}
model, num_epochs, batch_size, learning_rate, device = "./epoch", 1, 1000, 0.3, "cpu"
optimizer, learning_rates = {"class": "adam"}, [numpy.float64(0.3)]
"""
CONFIGS = {
    "tensorflow": """
use_tensorflow = True
extern_data = {"data": {"dim": 6}, "classes": {"dim": 5, "sparse": True}}
network = {
    "hidden": {"class": "linear", "from": "data", "n_out": config.int("width", 8), "activation": "tanh"},
    "norm": {"class": "batch_norm", "from": "hidden", "momentum": 0.5, "masked_time": True},
    "output": {"class": "softmax", "from": "norm", "loss": "ce", "target": "classes"},
}
output_file, forward_batch_size = "forwarded.hdf", 1000
""",
    "torch": """
import returnn.frontend as rf
from returnn.forward_iface import ForwardCallbackIface
from returnn.tensor import Dim, batch_dim
backend, torch_dataloader_opts = "torch", {"num_workers": 0}
time, features, labels = Dim(None, name="time"), Dim(6), Dim(5)
extern_data = {
    "data": {"dims": [batch_dim, time, features], "dtype": "float32"},
    "classes": {"dims": [batch_dim, time], "sparse_dim": labels, "dtype": "int32"},
}
model_outputs = {"output": {"dims": [batch_dim, time, labels], "dtype": "float32"}}
class Model(rf.Module):
    def __init__(self, epoch):
        width = Dim(config.int("width", 8))
        self.hidden, self.out, self.epoch = rf.Linear(features, width), rf.Linear(width, labels), epoch
        self.norm = rf.BatchNorm(width, use_mask=True, momentum=0.5)
    def __call__(self, data):
        hidden = rf.tanh(self.hidden(data))
        return self.out(self.norm(hidden)) * (self.epoch + rf.get_run_ctx().step + 1.0)
def get_model(*, epoch, **_):
    return Model(epoch)
def train_step(*, model, extern_data, **_):
    logits, target = model(extern_data["data"]), extern_data["classes"]
    rf.cross_entropy(estimated=logits, target=target, axis=labels, estimated_type="logits").mark_as_loss("ce")
def forward_step(*, model, extern_data, **_):
    rf.get_run_ctx().mark_as_output(model(extern_data["data"]), "output", dims=[batch_dim, time, labels])
class forward_callback(ForwardCallbackIface):
    def process_seq(self, *, seq_tag, outputs):
        numpy.save(seq_tag, outputs["output"].raw_tensor)
""",
}
CHECKPOINTS = {"tensorflow": "epoch.001", "torch": "epoch.001.pt"}
OUTPUTS = {"tensorflow": "output", "torch": "output:output"}
KEYS = {"tensorflow": "hidden/W", "torch": "hidden.weight"}


class Trained:
    """A model that RETURNN has trained for one step, and has then run in its task forward."""

    def __init__(self, backend, folder, returnn):
        self.backend, self.folder = backend, folder
        self.options = {"checkpoint": folder / CHECKPOINTS[backend], "inputs": folder / "batch.npz", "modes": ["eval"]}
        self.config = folder / "returnn.config"
        if not folder.exists():
            folder.mkdir()
            source = numpy.random.RandomState(1)
            data, classes = (
                source.normal(size=(4, 12, 6)).astype("float32"),
                source.randint(5, size=(4, 12), dtype="int32"),
            )
            numpy.savez(
                folder / "batch.npz",
                data=data,
                classes=classes,
                **{f"{key}:size1": LENGTHS for key in ("data", "classes")},
            )
            self.config.write_text(DATA + CONFIGS[backend])
            environ = {**os.environ, "PYTHONPATH": str(returnn), "TF_USE_LEGACY_KERAS": "1"}
            for words in ([], ["++task", "forward", "++load_epoch", "1", "++num_epochs", "7"]):
                command = [sys.executable, "-m", "returnn", "returnn.config", *words]
                done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True)
                assert done.returncode == 0, done.stdout[-1500:] + done.stderr[-1500:]
            self.config.write_text(self.config.read_text() + "num_epochs = 7\n")

    def forwarded(self):
        if self.backend == "torch":
            return [numpy.load(self.folder / f"seq-{index}.npy") for index in range(len(LENGTHS))]
        with h5py.File(self.folder / "forwarded.hdf") as file:
            parts = numpy.split(file["inputs"][...], numpy.cumsum(file["seqLengths"][:, 0])[:-1])
            return [part for _, part in sorted(zip(file["seqTags"], parts, strict=True), key=lambda item: item[0])]


@pytest.fixture(scope="module", params=list(CONFIGS))
def trained(request, shared, release):
    with FileLock(shared / f"trained-{request.param}.lock"):
        return Trained(request.param, shared / f"trained-{request.param}", release(PINNED))


@pytest.fixture(autouse=True)
def _in_work(work, shared, monkeypatch):
    monkeypatch.chdir(work)
    monkeypatch.setenv("SHAPEGUARD_CACHE", str(shared / "cache"))


def test_outputs_equal_those_of_returnns_forward_task_and_the_report_says_what_becomes_of_them(trained, work):
    name, rewritten = OUTPUTS[trained.backend], trained.folder / "rewritten.config"
    rewritten.write_text(trained.config.read_text().replace("tanh", "sigmoid"))
    with Guard(Options(**{**trained.options, "modes": ["train", "eval"]})) as guard:
        changed = guard.diff([rewritten], base_config=trained.config, rev=PINNED)
        narrow = guard.diff([trained.config], base=PINNED, rev=PINNED, base_overrides={"width": 7})
        guard.record([trained.config], rev=PINNED)
        assert guard.diff([trained.config], rev=PINNED).exit_code == 0

    training, inference = changed.comparisons
    layer = next(item for item in inference.before.snapshot.layers if item.name == name)
    expected = numpy.zeros((len(LENGTHS), max(LENGTHS), 5))
    for index, sequence in enumerate(trained.forwarded()):
        expected[index, : len(sequence)] = sequence
    padded = fingerprint.Padded(expected, ["B", "None", "5"], {1: fingerprint.along(numpy.array(LENGTHS), 0, 3)})
    theirs = fingerprint.of([[padded]])
    assert layer.values.count == 5 * sum(LENGTHS) and layer.values.distance(theirs) < 1e-5 * theirs.scale

    for item in (training, inference):
        (effect,) = (effect for effect in item.outputs if effect.layer in (name, "(model)"))
        assert effect.differs and effect.elements.difference.count == 5 * sum(LENGTHS)
        assert effect.elements.positions == sum(LENGTHS) and 0 < effect.elements.other_choices <= sum(LENGTHS)
    assert training.loss[0] > 0 and training.loss[0] != training.loss[1]
    text = render("text", "diff", changed)
    assert f"(eval) with {CHECKPOINTS[trained.backend]} on batch.npz: " in text and "the highest score moves at" in text
    assert f"Compared {rewritten} with {trained.config}, both at {PINNED}" in text and "the initial values" in text

    # That the checkpoint fits only one side is a finding, with its cause.
    assert narrow.exit_code == 1 and narrow.comparisons[0].impact.checkpoint
    assert f"the checkpoint has {KEYS[trained.backend]} as [6, 8] where the model has [6, 7]" in render(
        "text", "diff", narrow
    )

    with Guard(Options(modes=["eval"], values=True)) as guard:
        for command in (guard.diff, guard.record):
            with pytest.raises(UsageError, match="was recorded with --checkpoint"):
                command([trained.config], rev=PINNED)


class Payload:
    def __reduce__(self):
        return os.mkdir, (os.path.abspath("ran"),)


def test_files_that_do_not_fit_get_a_message_that_names_the_key(trained, work):
    batch = dict(numpy.load(trained.folder / "batch.npz"))
    batches = {
        "the inputs have 'date'": {**batch, "date": batch["data"]},
        "the inputs lack 'data'": {"classes": batch["classes"]},
        r"'data' has the shape \[4, 12, 5\]": {**batch, "data": batch["data"][..., :5]},
    }
    (work / "code.pt").write_bytes(pickle.dumps({"model": Payload()}, 2))
    settings = {"missing": {"set": '{ name = "other" }'}, "code": {"checkpoint": '"code.pt"'}}
    messages = {"missing": "the checkpoint lacks other", "code": "the checkpoint (is damaged|holds .*mkdir)"}
    for index, (message, arrays) in enumerate(batches.items()):
        numpy.savez(work / f"{index}.npz", **arrays)
        settings[f"batch{index}"], messages[f"batch{index}"] = {"inputs": f'"{index}.npz"'}, message
    lines = [f"checkpoint = '{trained.options['checkpoint']}'", f"workdir = '{trained.folder}'", "modes = ['eval']"]
    for name, own in settings.items():
        renamed = trained.config.read_text().replace("hidden", "other" if name == "missing" else "hidden")
        (work / f"{name}.config").write_text(renamed)
        lines += [f'[configs."{name}.config"]', *(f"{key} = {value}" for key, value in own.items())]
    (work / "shapeguard.toml").write_text("\n".join(lines))
    with Guard() as guard:
        for name, message in messages.items():
            with pytest.raises(UsageError, match=message):
                guard.show(f"{name}.config", rev=PINNED)
    assert not (work / "ran").exists()


def test_two_versions_of_a_config_are_compared_at_one_revision(work, shared):
    text = '#!rnn.py\nuse_tensorflow = True\nextern_data = {"data": {"dim": 6}}\nnetwork = {"output": %r}\n'
    layer = {"class": "linear", "activation": None, "n_out": 3, "from": "data"}
    (work / "old.config").write_text(text % layer)
    (work / "new.config").write_text(text % {**layer, "n_out": 4})
    (work / "broken.config").write_text("#!rnn.py\nnetwork = nothing\n")
    sg = Shell(work, shared / "cache")
    result = sg.json("diff", "new.config", "--base-config", "old.config", "--rev", PINNED)
    assert result.code == 1 and ("output", "dims") in causes(result.json["changes"])
    assert result.json["cases"][0]["base_config"] == "old.config"
    assert sg("diff", "new.config", "--base-config", "new.config", "--rev", PINNED).code == 0
    several = sg("diff", ".", "--base-config", "old.config", "--rev", PINNED)
    assert several.code == 2 and "has to be one config, and is 3" in several.err
