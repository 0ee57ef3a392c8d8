"""Configs as Sisyphus jobs have them, on RETURNN and on an engine with MiniReturnn's interface."""

import shutil
import sys

from support import CONFIGS, PINNED, causes

from shapeguard.api import Guard, Options
from shapeguard.core.comparison import layers_of
from shapeguard.report import sentences

JOB = """#!rnn.py
import sys
sys.path.insert(0, "/u/someone/setups/2024-01-01/recipe")
import returnn.frontend as rf
from returnn.tensor import Dim, batch_dim
backend, behavior_version, use_horovod, torch_distributed = "torch", 21, True, {}
labels = Dim(20, name="vocab")
extern_data = {
    "data": {"dim_tags": [batch_dim, Dim(None, name="time"), Dim(1, name="audio")]},
    "classes": {"dim_tags": [batch_dim, Dim(None, name="out")], "sparse_dim": labels, "vocab": %s},
}
from recipes.ctc import get_model, train_step
"""
RECIPE = """
import sisyphus.global_settings
import returnn.frontend as rf
from returnn.config import get_global_config
from returnn.tensor import Dim
CLASSES = Dim(int(open("/u/someone/setups/2024-01-01/recipe/size").read()) + 1)
class Decoder(rf.Module):
    def __call__(self, labels, position, *, axis):
        return rf.range_over_dim(axis) * labels, position + axis.get_size_tensor()
def get_model(**_):
    audio = get_global_config().typed_value("extern_data")["data"]["dim_tags"][-1]
    model = rf.Conv1d(audio, CLASSES, 640, strides=640, padding="same")
    model.decoder = Decoder()
    return model
def train_step(*, model, extern_data, global_train_step, **_):
    data, targets = extern_data["data"], extern_data["classes"]
    out, vocab = targets.dims[1], targets.sparse_dim.vocab
    assert len(set(vocab.labels)) == 20 and vocab.id_to_label(vocab.eos_label_id) == "</s>"
    if get_global_config().bool("use_eos_postfix", False):
        targets, (out,) = rf.pad(targets, axes=[out], padding=[(0, 1)], value=vocab.eos_label_id)
    model.decoder(targets, rf.zeros((), dtype="int32"), axis=out)
    positions = rf.cond(True, lambda: rf.range_over_dim(out) * targets, None)
    rf.cast(positions, "float32").mark_as_loss("positions", as_error=True)
    logits, time = model(data, in_spatial_dim=data.dims[1])
    rf.ctc_loss(
        logits=logits, targets=targets, input_spatial_dim=time, targets_spatial_dim=out, blank_index=20
    ).mark_as_loss("ctc")
"""
VOCABULARIES = {
    "pieces": {"class": "SentencePieces", "model_file": "/u/absent/spm_out.model", "control_symbols": {"b": "<b>"}},
    "hub": {"class": "HuggingFaceTokenizer", "huggingface_repo_dir": "/u/absent/tokenizer"},
    "plain": {"vocab_file": "/u/absent/vocab.txt.gz", "special_symbols_via_file": "/u/absent/special.py"},
    "sampling": {
        "class": "SamplingBytePairEncoding",
        "vocab_file": "/u/absent/bpe.vocab",
        "breadth_prob": 0.1,
        "eos_label": "</s>",
    },
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_jobs_build_as_they_are_and_sisyphus_does_not_defeat_the_cache(sg, work, release):
    settings = "import os\nOWN = {key: value for key, value in os.environ.items() if key.startswith('SIS_')}"
    write(work, {"recipe/recipes/ctc.py": RECIPE, "recipe/sisyphus/global_settings.py": settings, "recipe/size": "20"})
    for name, vocabulary in VOCABULARIES.items():
        write(work / "jobs" / name, {"output/returnn.config": JOB % vocabulary, "work/copy.config": "#!rnn.py\nerror"})
    flags = ["--rev", PINNED, "--mode", "train"]
    (line,) = sg("show", "jobs/pieces", *flags).out.splitlines()
    assert "No module named 'recipes'" in line and "2024-01-01/recipe, which is absent: map it under paths" in line

    (work / "shapeguard.toml").write_text('[paths]\n"/u/*/setups/*/recipe" = "recipe"\n"/u" = "jobs"')
    cases = sg.json("record", "jobs", *flags).json["cases"]
    assert [(case["config"], case["error"]) for case in cases] == [
        (f"jobs/{name}/output/returnn.config", None) for name in sorted(VOCABULARIES)
    ]
    assert cases[0]["stand_ins"] == ["global_train_step", "mapped paths", "vocabularies"]

    eos = sg.json(
        "diff", "jobs/pieces", *flags, "--base", PINNED, "--base-set", "use_eos_postfix=True", "--values"
    ).json
    assert ("loss:ctc", "loss") in causes(eos["changes"]) and "saving" not in str(eos["cases"][0]["not_exercised"])
    # The decoder and RETURNN's functions get the same dim with other lengths, and are not to blame for what follows.
    assert {change["caused_by"] for change in eos["changes"] if change["layer"] == "decoder"} == {"train_step"}
    assert not any((change["function"] or "").startswith("returnn.") for change in eos["changes"])
    shown = sg.json("show", "jobs/pieces", *flags, "--values").json["cases"][0]
    assert next(layer for layer in shown["snapshot"] if layer["name"] == "loss:ctc")["values"]["summary"][0] > 0
    assert "building" not in sg("show", "jobs/pieces", *flags, "--values", env={"UNRELATED": "1"}).err
    assert "building" in sg("show", "jobs/pieces", *flags, "--values", env={"SIS_DEBUG": "1"}).err


def test_a_missing_package_is_named_with_its_command(library, work):
    modules = "sentencepiece_absent", "sklearn", "i6_core.util", "json.absent", "torn.parts"
    write(work, {"torn/__init__.py": "", "torn/parts/__init__.py": "import torn.parts.absent"})
    configs = [library.config(name, f"import sys; sys.modules['sklearn'] = None\nimport {name}") for name in modules]
    with Guard(Options(modes=["eval"])) as guard:
        unknown, known, recipe, *inner = map(sentences.error_of, guard.show(configs, rev=PINNED).outcomes.values())
    assert f"if that is its name on PyPI, run: {sys.executable} -m pip install sentencepiece_absent" in unknown
    assert "-m pip install scikit-learn" in known and "git clone https://github.com/rwth-i6/i6_core" in recipe
    assert [line.rpartition("needs another version of ")[2] for line in inner] == ["json)", "torn)"]


def test_returnn_can_be_a_folder_or_a_commit_of_one(library, work, history, release):
    library.commit("first")
    for returnn, expected in {f"{history.path}@main~1": "main~1", str(history.path): "main"}.items():
        with Guard(Options(repo=library.path, returnn=returnn)) as guard:
            session = guard._session
            fixed = session.resolver.workspace.trees.folder(session.resolver.resolve("HEAD").fixed[0])
        name = "returnn/_setup_info_generated.py"
        assert (fixed / name).read_text().strip() == history.git("show", f"{expected}:{name}")
    with Guard(Options(returnn=f"{history.path}@main~1")) as guard:
        assert guard._session.resolver.resolve(None).commit == history.sha("main~1")
    with Guard(Options(returnn=str(release(PINNED)), modes=["eval"])) as guard:
        shown = guard.show(library.config("plain", "SIZE = 2\n" + library.MODEL))
    assert shown.exit_code == 0 and shown.revision.label == str(release(PINNED) / "returnn")


MINI = """#!rnn.py
import torch
backend, device, num_epochs, learning_rate = "torch", "gpu", 3, 0.1
optimizer, gradient_clip_norm = {"class": "SGD"}, config.float("clip", 1.0)
zipped = {"class": "OggZipDataset", "path": "/absent.zip", "audio": {"features": "raw"}, "targets": {"a": 1}}
data_map = {"raw_audio": ("zip", "data"), "labels": ("zip", "classes")}
train = {"class": "MetaDataset", "datasets": {"zip": zipped}, "data_map": data_map}
def get_model(**_):
    return torch.nn.Conv1d(1, 6, 160, stride=160)
def train_step(*, model, data, run_ctx, **_):
    scores = model(data["raw_audio"].transpose(1, 2)).permute(2, 0, 1).log_softmax(-1)
    lengths = data["raw_audio:size1"] // 160, data["labels:size1"]
    loss = torch.nn.functional.ctc_loss(scores, data["labels"], *lengths, blank=5, reduction="sum")
    run_ctx.mark_as_loss(loss, "ctc", scale=config.float("scale", 1.0), inv_norm_factor=lengths[1].sum())
def forward_step(*, model, data, run_ctx, **_):
    scores = model(data["raw_audio"].transpose(1, 2))
    run_ctx.scores.append(scores * config.float("scale", 1.0))
    run_ctx.file.write(str(scores.argmax(1).tolist()[:: config.int("every", 1)]))
def forward_init_hook(run_ctx, **_):
    run_ctx.scores, run_ctx.file = [], open("search_out.py", "w")
"""


def test_steps_that_take_data_and_a_run_context_run_in_their_own_engine(library, work, release):
    fork = work / "fork/returnn"
    shutil.copytree(release(PINNED) / "returnn", fork, ignore=shutil.ignore_patterns("torch", "frontend"))
    shutil.copytree(CONFIGS.parent / "mini_engine", fork / "torch")
    library.git("init", "-q", str(fork.parent))
    (work / "mini.config").write_text(MINI)
    with Guard(Options(returnn=str(fork.parent), values=True)) as guard:
        result = guard.diff(["mini.config"], base_config="mini.config", base_overrides={"scale": 2.0, "clip": 9.0})
        thinned = guard.diff(["mini.config"], base_config="mini.config", base_overrides={"every": 2})
    train, forward = result.comparisons
    assert [(item.status, [one.tensor for one in item.changes]) for item in thinned.comparisons] == [
        ("same", []),
        ("changed", ["kept:file"]),
    ]
    assert {(item.layer, item.kind) for item in train.changes if not item.caused_by} >= {("loss:ctc", "loss")}
    assert "update" in {item.kind for item in train.changes} and train.impact == (False, False, True)
    shapes = {layer.name: str(layer.shape) for layer in layers_of(train.after)}
    assert (shapes["data:raw_audio"], shapes["data:labels"]) == ("[B, T, 1]", "[B, T]")
    assert layers_of(train.after)[-1].values.summary[0] > 0
    assert forward.impact.inference and [item.tensor for item in forward.changes] == ["kept:scores"]
