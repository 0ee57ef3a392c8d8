from support import AFTER, BEFORE, PINNED


def test_a_find_is_shrunk_to_a_config_that_bisects(sg, work, history):
    repo = ["--repo", history.path]
    result = sg.json("fuzz", BEFORE, AFTER, *repo, "--examples", 20, "--out", "found")
    (find,) = result.json["finds"]
    assert (result.code, result.json["favoured"]) == (1, ["split_dims"])
    assert (find["layer_class"], find["kind"], find["layers"]) == ("split_dims", "feature_axis", 1)
    assert [path.name for path in (work / "found").iterdir()] == [find["file"].removeprefix("found/")]
    (culprit,) = sg.json("bisect", BEFORE, "HEAD~", find["file"], *repo).json["culprits"]
    assert culprit["commit"] == history.sha(AFTER)


def test_a_revision_does_not_differ_from_itself_and_most_networks_build(sg, work):
    result = sg.json("fuzz", PINNED, PINNED, "--examples", 50)
    assert (result.code, result.json["finds"], list(work.iterdir())) == (0, [], [])
    assert result.json["built"] >= 0.8 * result.json["generated"] == 40


def test_an_unknown_class_is_refused(sg):
    result = sg("fuzz", PINNED, PINNED, "--layer-class", "cnov")
    assert result.code == 2 and "conv, " in result.err
