import json
import shutil

import pytest
from nets import layer, net
from support import AFTER, BEFORE, CONFIGS, SPLIT, causes, tree_state, write_config

from shapeguard.core.revision import Origin
from shapeguard.golden.folder import Goldens, Slot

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
