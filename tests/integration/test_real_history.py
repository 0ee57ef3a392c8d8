"""Changes and refactors from RETURNN's own history, between the two releases around each."""

import shutil

import pytest
from support import AFTER, BEFORE, CONFIGS, EARLY, LATE, SPLIT, causes

# fmt: off
CHANGES = [
    ("rec_time_tag_merge", "train", "1.20210627.234713", "1.20210628.4350", {("output", "dim_identity")}),
    ("length_beam_search", "search", "1.20210921.111434", "1.20210921.165525",
     {("hyp_len", "beam"), ("hyp_len", "batch")}),
    ("variable_batch_axis", "eval", "1.20211124.125956", "1.20211124.190500", {("block/offset", "dims")}),
    ("rnn_scope_param_names", "eval", "1.20221114.150412", "1.20221114.202745", {("enc", "params")}),
    ("step_index_error", "train", "1.20210902.160136", "1.20210902.231933", {("output/age", "build")}),
    ("range_sparse_error", "eval", "1.20220502.144101", "1.20220503.145505", {("output", "build")}),
]
REFACTORS = [
    ("attention", "search", "1.20210912.23050", "1.20210912.30724"),
    ("attention", "search", "1.20230224.144852", "1.20230224.154303"),
    ("neg_equal_dims_interned", "eval", "1.20231011.823", "1.20231011.155136"),
    # Across the start of the package's history, where dims had no lasting tags and pip refuses the release.
    ("split_feature_axis", "train", "1.20201125.213907", EARLY),
]
# fmt: on


def diff(sg, name, mode, old, new, *more):
    return sg.json(
        "diff", CONFIGS / f"{name}.config", "--mode", mode, "--base", f"pypi:{old}", "--rev", f"pypi:{new}", *more
    )


@pytest.mark.parametrize(("name", "mode", "old", "new", "expected"), CHANGES, ids=[row[0] for row in CHANGES])
def test_a_change_is_found(sg, name, mode, old, new, expected):
    result = diff(sg, name, mode, old, new)
    assert (result.code, causes(result.json["changes"])) == (1, expected)


@pytest.mark.parametrize(("name", "mode", "old", "new"), REFACTORS)
def test_a_refactor_is_quiet(sg, name, mode, old, new):
    result = diff(sg, name, mode, old, new, "--strict", "--values")
    assert (result.code, result.json["changes"], result.json["cases"][0]["not_run"]) == (0, [], [])


def test_a_constant_that_an_old_layer_declares_as_a_dependency_is_no_source(sg):
    result = sg.json("show", "builtin:layers/switch@constant.plain", "--rev", "pypi:1.20210210.173130")
    assert (result.code, result.json["cases"][0]["built"]) == (0, True)


def test_another_order_counts_only_with_strict(sg):
    case = ("softmax_axis_order", "eval", "1.20220210.4445", "1.20220210.120738")
    result = diff(sg, *case, "--values")
    assert (result.code, result.json["cases"][0]["status"]) == (0, "same")
    assert [(item["kind"], item["level"]) for item in result.json["changes"]] == [("order", "notice")]
    assert diff(sg, *case, "--values", "--strict").code == 1


def test_the_reference_case_reads_as_designed(sg, history):
    result = sg("bisect", EARLY, LATE, SPLIT.name, "--repo", history.path, cwd=CONFIGS)
    assert result.code == 0
    report, _, command = result.out.partition("\nTo keep the old model: ")
    revisions = f"--base {history.sha(EARLY)[:9]} --rev {history.sha(LATE)[:9]}"
    assert command == f"shapeguard fix {SPLIT.name} {revisions} --repo {history.path}\n"
    assert report == (
        "Impact: checkpoints do not load, outputs were not compared, training differs.\n\n"
        "split_feature_axis.config (train)\n"
        "  image (split_dims): the feature axis moved\n"
        "      before  [B, T, 40, F=1]\n"
        "      after   [B, T, F=40, 1]\n"
        "    2 layers follow: conv, output\n"
        "    checkpoints no longer fit: conv/W [3,3,1,16] -> [3,3,40,16]\n"
        "\n"
        f"First changed in {history.sha(AFTER)[:9]} (2021-09-22) Release {AFTER}\n"
    )
    assert all(line.startswith("building ") for line in result.err.splitlines())


def test_one_cause_in_many_configs_is_reported_once(sg, work):
    for index in range(9):
        shutil.copy(SPLIT, work / f"copy{index}.config")
    out = sg("diff", ".", "--base", f"pypi:{BEFORE}", "--rev", f"pypi:{AFTER}").out
    assert out.count("the feature axis moved") == 1
    assert "also holds for copy1.config (train)" in out and "and 3 more" in out and "9 cases changed" in out
    assert len(out.splitlines()) < 20


def test_the_default_revision_is_the_installed_package(sg, release):
    installed = {"PYTHONPATH": str(release(AFTER))}
    result = sg("diff", SPLIT, "--base", f"pypi:{BEFORE}", env=installed)
    assert result.code == 1 and "Compared the installed returnn" in result.out
