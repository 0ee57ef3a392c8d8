"""Bisecting real RETURNN through histories made hard on purpose."""

import os
import shlex
import sys

from support import AFTER, BEFORE, CONFIGS, EARLY, LATE, SPLIT, causes, raising, with_option, write_config

NO_BIAS = with_option("ConvLayer", with_bias=False)
WIDER = with_option("ConvLayer", n_out=32)
OTHER_SPLIT = with_option("SplitDimsLayer", dims=(-1, 2))


def bisect(sg, repo, *more, good="start", bad="HEAD", config=SPLIT):
    return sg.json("bisect", good, bad, config, "--repo", repo.path, *more)


def named(result):
    return {culprit["commit"]: causes(culprit["changes"]) for culprit in result.json["culprits"]}


def test_every_change_goes_to_its_commit_past_broken_ones(sg, fork):
    first = fork.patch("split", OTHER_SPLIT)
    fork.filler()
    fork.patch("broken", "import no_such_module")
    fork.patch("broken", raising("CopyLayer", "ValueError()"))
    fork.patch("broken")
    second = fork.patch("bias", NO_BIAS)
    fork.filler()
    result = bisect(sg, fork)
    assert result.code == 0
    assert list(named(result).items()) == [(first, {("image", "dims")}), (second, {("conv", "params")})]
    assert list(named(bisect(sg, fork, "--layer", "image"))) == [first]
    assert list(named(bisect(sg, fork, "--kind", "dims"))) == [first]
    assert bisect(sg, fork).json["revisions_built"] <= 1


def test_untestable_commits_that_hide_the_answer_give_candidates(sg, fork):
    fork.filler()
    hidden = [fork.patch("broken", "import no_such_module"), fork.patch("wider", WIDER), fork.patch("broken")]
    fork.filler()
    result = bisect(sg, fork)
    (culprit,) = result.json["culprits"]
    assert (result.code, culprit["commit"], culprit["candidates"]) == (3, None, hidden)
    out = sg("bisect", "start", "HEAD", SPLIT, "--repo", fork.path).out
    assert all(sha[:9] in out for sha in hidden)


def test_a_failure_goes_to_its_start_and_not_to_one_that_came_and_went(sg, fork):
    fork.patch("unrelated", raising("CopyLayer", "KeyError()"))
    fork.filler(4)
    fork.patch("unrelated")
    culprit = fork.patch("fault", raising("ConvLayer", "ValueError('one wording')"))
    fork.patch("fault", raising("ConvLayer", "TypeError('another')"))
    assert named(bisect(sg, fork)) == {culprit: {("conv", "build")}}


def test_merges_and_ends_on_two_branches(sg, fork, work):
    fork.git("checkout", "-qb", "side")
    fork.filler()
    on_side = fork.patch("split", OTHER_SPLIT)
    fork.filler()
    fork.git("checkout", "-q", "main")
    on_main = fork.patch("bias", NO_BIAS)
    apart = bisect(sg, fork, good="main", bad="side").json["culprits"]
    assert {(item["commit"], item["on_good_branch"]) for item in apart} == {(on_main, True), (on_side, False)}

    fork.git("merge", "-q", "--no-ff", "-m", "Merge side", "side")
    merge = fork.sha("HEAD")
    fork.filler()
    for flags, expected in (((), on_side), (("--first-parent",), merge)):
        assert list(named(bisect(sg, fork, "--log", "log", *flags, good=on_main))) == [expected]
        assert f"{expected} is the first bad commit" in fork.git("bisect", "replay", str(work / "log"))
        fork.git("bisect", "reset")


def test_ends_may_be_dates(sg, history):
    assert list(named(bisect(sg, history, good="2021-09-15", bad="2021-09-30"))) == [history.sha(AFTER)]


def test_uncommitted_edits_can_be_the_culprit(sg, fork):
    committed = fork.patch("split", OTHER_SPLIT)
    (fork.path / "returnn/patches/bias.py").write_text(NO_BIAS)
    culprits = sg.json("bisect", "start", "worktree", SPLIT, cwd=fork.path).json["culprits"]
    assert [(item["commit"], item["worktree"]) for item in culprits] == [(committed, False), (None, True)]
    result = sg.json("diff", SPLIT, "--base", "HEAD", cwd=fork.path / "returnn")
    assert causes(result.json["changes"]) == {("conv", "params")}


def test_a_scan_finds_what_equal_ends_hide(sg, fork):
    made = fork.patch("wider", WIDER)
    fork.filler()
    undone = fork.patch("wider")
    plain = sg("bisect", "start", "HEAD", SPLIT, "--repo", fork.path)
    assert plain.code == 1 and "--scan" in plain.out
    result = bisect(sg, fork, "--scan")
    assert (result.code, list(named(result))) == (0, [made, undone])
    assert [culprit["undoes"] for culprit in result.json["culprits"]] == [None, made]
    assert result.json["affected"] == [made, fork.sha("HEAD^")]


def test_nothing_is_blamed_for_a_flaky_config(sg, history, work):
    config = write_config(work / "flaky.config")
    with config.open("a") as file:
        file.write("import numpy\nnetwork['output']['n_out'] = int(numpy.random.randint(1, 10 ** 6))\n")
    result = bisect(sg, history, good=EARLY, bad=LATE, config=config)
    assert (result.code, result.json["culprits"]) == (3, [])
    assert result.json["flaky"] == [{"config": str(config), "mode": "train"}]


def test_a_slow_config_is_confirmed_up_to_its_cause_and_is_still_caught_if_that_is_flaky(sg, history, work):
    slow = "\nimport numpy, time\nwhile time.process_time() < 0.5: pass\n"
    counting = "network['late'] = {'class': 'eval', 'from': 'output', 'is_output_layer': True, 'eval': noted}\n"
    noted = f"def noted(source, **_):\n    open('{work}/log', 'a').write('.')\n    return source(0)\n"
    (steady := work / "steady.config").write_text(SPLIT.read_text() + slow + noted + counting)
    result = bisect(sg, history, good=BEFORE, bad=AFTER, config=steady)
    assert (result.code, list(named(result)), (work / "log").read_text()) == (0, [history.sha(AFTER)], "..")
    flaky = write_config(work / "flaky.config")
    flaky.write_text(flaky.read_text() + slow + "network['output']['n_out'] = int(numpy.random.randint(1, 10 ** 6))")
    result = bisect(sg, history, good=BEFORE, bad=AFTER, config=flaky)
    assert (result.code, result.json["culprits"], len(result.json["flaky"])) == (3, [], 1)


def test_a_whole_model_reduces_to_its_cause(sg, history, work):
    result = bisect(
        sg, history, "--reduce", "small.config", good=EARLY, bad=LATE, config="builtin:models/conv_frontend"
    )
    assert result.json["reduced"] == {"file": "small.config", "layers": 1, "mode": "train", "error": None}
    again = bisect(sg, history, good=EARLY, bad=LATE, config="small.config")
    assert named(again) == {history.sha(AFTER): {("image", "feature_axis")}}
    assert len((work / "small.config").read_text().splitlines()) < 12


def test_a_cause_in_a_loop_is_lifted_out_of_it(sg, fork, work):
    fork.patch("bias", with_option("CombineLayer", with_bias=True))
    result = bisect(sg, fork, "--reduce", "small.config", "--mode", "train", config=CONFIGS / "attention.config")
    assert result.json["reduced"]["layers"] == 1
    assert "combine" in (work / "small.config").read_text()


def test_options_that_cannot_be_written_out_are_named(sg, fork, work):
    fork.patch("bias", with_option("EvalLayer", with_bias=True))
    config = write_config(work / "net.config", {"output": {"class": "eval", "from": "data"}})
    with config.open("a") as file:
        file.write("network['output']['eval'] = lambda source, **kwargs: source(0)\n")
    result = sg("bisect", "start", "HEAD", config, "--repo", fork.path, "--reduce", "small.config")
    assert "output/eval is a function" in result.out
    assert not (work / "small.config").exists()


def test_markdown_is_an_issue_whose_command_reproduces_it(sg, clone):
    clone.git("remote", "set-url", "origin", "git@github.com:team/returnn.git")
    out = sg("bisect", EARLY, LATE, SPLIT, "--repo", clone.path, "--reduce", "small.config", "--format", "markdown").out
    for part in (
        f"https://github.com/team/returnn/commit/{clone.sha(AFTER)}",
        "@@ class SplitDimsLayer\n",
        "before  [B, T, 40, F=1]\nafter   [B, T, F=40, 1]",
        "Checkpoints no longer fit: `conv/W [3,3,1,16] -> [3,3,40,16]`",
        "```python\n#!rnn.py",
        "- tensorflow 2.",
    ):
        assert part in out
    command = out.partition("```sh\nshapeguard ")[2].partition("\n")[0]
    again = sg(*shlex.split(command))
    assert again.code == 1 and "the feature axis moved" in again.out


def test_git_can_drive_the_search_itself(sg, fork):
    fork.patch("broken", "import no_such_module")
    fork.patch("broken", raising("CopyLayer", "ValueError()"))
    fork.patch("broken")
    culprit = fork.patch("wider", WIDER)
    arguments = ["diff", str(SPLIT), "--base", "start", "--git-bisect"]
    codes = [sg(*arguments, "--rev", f"HEAD~{back}", cwd=fork.path).code for back in (3, 2, 1, 0)]
    assert codes == [125, 125, 0, 1]
    assert sg(*arguments, "--rev", "HEAD~2", "--kind", "build", cwd=fork.path).code == 1
    assert sg(*arguments, "--no-such-flag").code == sg(*arguments, "--repo", os.devnull).code == 128
    fork.git("bisect", "start", "HEAD", BEFORE)
    fork.git("bisect", "run", sys.executable, "-m", "shapeguard", *arguments, env={"SHAPEGUARD_CACHE": str(sg.cache)})
    assert fork.sha("refs/bisect/bad") == culprit


def test_a_revert_is_an_undoing_also_behind_another_change_in_values(sg, library, work):
    def commit(first, second):
        classes = (
            f"class {name}(torch.nn.Module):\n    def forward(self, x):\n        return x * {factor}\n"
            for name, factor in (("First", first), ("Second", second))
        )
        library.write({"mlib/parts.py": "import torch\n" + "".join(classes)})
        return library.commit(f"Scale by {first} and {second}")

    good, made, _, undone, other = (commit(*factors) for factors in ((2, 2), (2, 3), (5, 3), (5, 2), (5, 7)))
    model = "def get_model():\n    return torch.nn.Sequential(parts.First(), parts.Second())\n"
    (work / "model.py").write_text(
        f"import torch\nfrom mlib import parts\n{model}def get_inputs():\n    return (torch.randn(2, 3),)"
    )
    result = sg.json("bisect", good, other, "model.py", "--repo", library.path, "--scan", "--mode", "eval").json
    assert {item["commit"]: item["undoes"] for item in result["culprits"] if item["undoes"]} == {undone: made}
