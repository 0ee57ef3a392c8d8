"""The atlas, through its real script, on a history made from a release."""

import json
import subprocess
import sys

from support import ROOT

BASIC, UTIL = "returnn/tf/layers/basic.py", "returnn/util/basic.py"


def test_the_atlas_names_each_commit_with_its_guard_and_goes_on_where_it_stopped(fork, work):
    def edit(path, old, new):
        text = (fork.path / path).read_text()
        assert old in text
        (fork.path / path).write_text(text.replace(old, new, 1))
        return fork.commit("A subject that is not ours to publish")

    def atlas(*more):
        flags = "--first", "start", "--configs", "builtin:layers/cast", "--out", "out", *more
        done = subprocess.run(
            [sys.executable, ROOT / "scripts/atlas.py", fork.path, *flags], cwd=work, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    source = (fork.path / BASIC).read_text()
    start = source.index("class CastLayer")
    usual = source[source.index("    out.dtype = dtype\n", start) - 120 :][: 120 + len("    out.dtype = dtype\n")]
    narrower = usual + "    out.dtype = 'float16'\n"
    made, undone = edit(BASIC, usual, narrower), edit(BASIC, narrower, usual)
    fork.filler()
    assert atlas()[0] == 0
    edit(UTIL, "_latest_behavior_version = ", "_latest_behavior_version = 20 or ")
    check = "    from returnn.util import BehaviorVersion\n    assert BehaviorVersion.get() < 19, 'their words'\n"
    guarded = edit(BASIC, usual, usual + check)
    code, output = atlas()
    assert code == 0 and "1 of" not in output
    entries = json.loads(text := (work / "out/atlas.json").read_text())["entries"]
    found = {item["commit"]: [(one["classes"], one["behavior_version"]) for one in item["changes"]] for item in entries}
    assert found == {made: [(["cast"], None)], undone: [(["cast"], None)], guarded: [(["cast"], 19)]}
    page = (work / "out/atlas.html").read_text()
    assert all(sha in page for sha in found) and "from behaviour version 19 on" in page
    assert "their words" not in text + page and "not ours" not in text + page
    code, output = atlas("--sample", "3")
    assert code == 2 and "other options" in output
