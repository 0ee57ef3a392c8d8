import json
import shutil

import pytest
from nets import layer, net
from support import AFTER, BEFORE, CONFIGS, PINNED, SPLIT, causes, tree_state, write_config

from shapeguard.api import Guard, Options
from shapeguard.core.revision import Origin
from shapeguard.golden.folder import Goldens, Slot
from shapeguard.golden.text import dump, parse
from shapeguard.report import render

ORIGIN = Origin("pypi:1", None, {"python": "3"})
OLD, NEW = ("--rev", f"pypi:{BEFORE}"), ("--rev", f"pypi:{AFTER}")


def test_two_recordings_are_equal_byte_for_byte(sg, tmp_path):
    states = []
    for place, seed, jobs in (("one", "1", 1), ("an öther/place", "2", 3)):
        project = tmp_path / place
        shutil.copytree(CONFIGS, project / "configs")
        write_config(project / "configs/broken.config", before="raise ValueError(object(), __file__)")
        arguments = ("configs",) if jobs == 1 else (project / "configs", "--golden", project / "golden")
        result = sg(
            "record", *arguments, *OLD, "-j", jobs, cwd=project if jobs == 1 else None, env={"PYTHONHASHSEED": seed}
        )
        assert result.code == 1
        states.append(tree_state(project / "golden"))
    assert states[0] == states[1]
    assert not any(content and bytes(tmp_path) in content for content in states[0].values())


def test_the_life_of_goldens(sg, work):
    (work / "a").mkdir()
    shutil.copy(SPLIT, work / "a/net.config")
    write_config(work / "b/net.config")
    recorded = sg.json("record", ".", *OLD)
    assert recorded.code == 0
    assert [(case["config"], case["mode"], case["built"], case["error"]) for case in recorded.json["cases"]] == [
        ("a/net.config", "train", True, None),
        ("b/net.config", "train", True, None),
    ]
    assert sg("diff", "net.config", "--golden", "../golden", *OLD, cwd=work / "a").code == 0

    before = tree_state(work)
    changed = sg.json("diff", ".", *NEW)
    assert (changed.code, [case["status"] for case in changed.json["cases"]]) == (1, ["changed", "same"])
    assert causes(changed.json["changes"]) == {("image", "feature_axis")}
    assert tree_state(work) == before

    assert sg("record", "a", *NEW).code == 0
    assert {name for name, content in tree_state(work).items() if content != before[name]} == {
        "golden/a/net.config.golden",
        "golden/a/net.config.origin",
    }
    origins = Goldens(work / "golden").origins(["a/net.config", "b/net.config"])
    assert [origins[f"{name}/net.config", "train"].revision for name in "ab"] == [NEW[1], OLD[1]]

    (work / "b/net.config").rename(work / "b/moved.config")
    moved = sg.json("diff", ".", *NEW)
    assert moved.code == 1
    assert {case["config"]: case["status"] for case in moved.json["cases"]} == {
        "a/net.config": "same",
        "b/moved.config": "new",
        "b/net.config": "missing",
    }


def test_a_project_may_be_copied_or_reached_through_a_link(sg, work, tmp_path):
    write_config(work / "nets/net.config")
    for golden in (".", "golden"):
        assert sg("record", "nets", "--golden", golden, *OLD).code == 0
    shutil.copytree(work, tmp_path / "deep/copy")
    link = tmp_path / "link"
    link.symlink_to(tmp_path / "deep/copy")
    for golden in (".", "golden"):
        assert sg("diff", link / "nets", "--golden", golden, *OLD, cwd=link).code == 0


def test_a_config_is_compared_in_the_modes_that_it_was_recorded_in(sg):
    config = CONFIGS / "attention.config"
    for mode in ("eval", "search"):
        assert sg("record", config, *OLD, "--mode", mode).code == 0
    cases = sg.json("diff", config, *OLD).json["cases"]
    assert {case["mode"]: case["status"] for case in cases} == {"eval": "same", "search": "same"}


@pytest.mark.parametrize(
    ("name", "damage", "said"),
    [
        ("net.config.golden", lambda content: content[:-30], "truncated"),
        ("net.config.golden", lambda content: f"<<<<<<< HEAD\n{content}=======\n>>>>>>> x\n", "merge markers"),
        ("net.config.origin", lambda content: content[:20], "truncated"),
        ("manifest.json", lambda content: "=======\n" + content, "merge markers"),
        ("manifest.json", lambda content: content[:5], "truncated"),
        ("manifest.json", lambda content: json.dumps({"format": 99, "other": 1}), "Upgrade shapeguard"),
    ],
)
def test_damaged_goldens_are_refused_before_any_build(sg, work, name, damage, said):
    write_config(work / "net.config")
    Goldens(work / "golden").write({Slot("net.config", "train"): net(layer("a"))}, ORIGIN, work / "locks")
    path = work / "golden" / name
    path.write_text(damage(path.read_text()))
    before = tree_state(work)
    for command in ("diff", "record") if name == "manifest.json" else ("diff",):
        result = sg(command, "net.config", *OLD)
        assert (result.code, result.err.count("\n")) == (2, 1)
        assert name in result.err and said in result.err
    assert tree_state(work) == before


def test_a_broken_revision_costs_a_golden_nothing(library, work):
    steps = "def train_step(*, model, extern_data, **_):\n    forward_step(model=model, extern_data=extern_data)"
    library.model(2)
    config, golden = library.config("net", f"from mlib.model import Model\n{steps}"), work / "golden/net.config.golden"
    good = library.commit("good")
    library.model(2, before="raise ImportError")
    broken = library.commit("broken")
    library.model(3)
    mended = library.commit("mended, and changed")
    with Guard(Options(**library.options(modes=[], values=True, step=7))) as guard:
        guard.record([config], rev=good)
    recorded = golden.read_text()
    with Guard(Options(**library.options(modes=[]))) as guard:
        assert "--keep-built" in guard.diff([config], rev=broken).accept
        kept = guard.record([config], rev=broken, keep_built=True)
        assert (kept.exit_code, len(kept.kept), golden.read_text()) == (1, 2, recorded)

        lost = guard.record([config], rev=broken)
        assert sorted(case.mode for case in lost.unguarded) == ["eval", "train"]
        assert "No longer guarded" in render("text", "record", lost)
        assert {item.status for item in guard.diff([config], rev=broken).comparisons} == {"unbuildable"}
        result = guard.diff([config], rev=mended, bisect=True)
        assert {change.kind for change in result.changes if not change.caused_by} == {"build", "dims", "params"}
        for form in ("text", "markdown", "html"):
            assert "also differs from what it gave before it failed" in render(form, "diff", result)
        guard.record([config], rev=good)
        assert golden.read_text() == recorded and '"values"' in recorded and '"step": 7' in recorded
        # A conflict, and a mode that has gone and comes back.
        for text in (f"<<<<<<< HEAD\n{recorded}", dump({"train": parse(golden, recorded)["train"]}).decode()):
            golden.write_text(text)
            guard.record([config], rev=good)
            assert golden.read_text() == recorded


def test_gradients_survive_a_recording_at_which_only_the_backward_pass_fails(library):
    step = "import returnn.frontend as rf\ndef train_step(*, model, extern_data, **_):\n"
    step += "    out = model(extern_data['data'].raw_tensor)\n"
    step += "    out.register_hook(hook) if out.requires_grad else None\n"
    step += "    rf.get_run_ctx().mark_as_loss(out.pow(2).sum(), 'squares')"
    config = library.config("net", f"from mlib.model import Model, hook\n{step}")
    with Guard(Options(**library.options(modes=["train"], values=True))) as guard:
        for factor, unguarded in (("1", 0), ("1 / 0", 1), ("2 / 0", 0)):
            library.model(2, before=f"hook = lambda gradient: gradient * ({factor})")
            assert len(guard.record([config]).unguarded) == unguarded
        assert guard.diff([config]).changes == []
        counts = {}
        for factor in (1, 2):
            library.model(2, before=f"hook = lambda gradient: gradient * {factor}")
            counts[factor] = len(guard.diff([config]).changes)
    assert 0 < counts[1] < counts[2]


def test_a_case_that_never_built_gets_the_values_that_were_asked_for(library, work):
    config = library.model(2, before="raise ImportError")
    with Guard(Options(**library.options(values=True))) as guard:
        guard.record([config])
    library.model(2)
    with Guard(Options(**library.options())) as guard:
        assert guard.record([config]).exit_code == 0
    assert '"sums"' in (work / "golden/model.config.golden").read_text()


def test_a_residual_chain_grows_linearly_and_keeps_its_causes(library, work):
    source = """
import torch, returnn.frontend as rf
class Block(torch.nn.Linear):
    def forward(self, x):
        if self.edit == "backward" and x.requires_grad:
            x = x + 5 * (x - x.detach())
        return super().forward(x) * (5 if self.edit == "forward" else 1)
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.ModuleList(Block(4, 4) for _ in range(config.int("depth", 40)))
        for index, block in enumerate(self.blocks):
            block.edit = config.value("edit", "") if index == 25 else ""
    def forward(self, x):
        for index, block in enumerate(self.blocks):
            # The blocks just after the edited one pass nothing on, so only the stream carries the change past them.
            x = x + 0.1 * block(torch.tanh(x) if index not in (26, 27) else torch.tanh(x).detach() * 0 + 1)
        return x
def train_step(*, model, extern_data, **_):
    rf.get_run_ctx().mark_as_loss(model(extern_data["data"].raw_tensor).pow(2).sum(), "squares")
"""
    config = library.config("chain", source)
    with Guard(Options(modes=["train"], values=True)) as guard:
        lists = {}
        for depth in (40, 80):
            (case,) = guard.show(config, rev=PINNED).outcomes
            (build,) = guard.show([case.with_overrides({"depth": depth})], rev=PINNED).outcomes.values()
            lists[depth] = sum(len(item.sources) for item in build.snapshot.layers)
        assert lists[80] < 2 * lists[40]
        for edit, kind in (("forward", "values"), ("backward", "gradient")):
            changes = guard.diff([config], base=PINNED, rev=PINNED, base_overrides={"edit": edit}).changes
            assert {(change.layer, change.kind) for change in changes if not change.caused_by} == {("blocks.25", kind)}
