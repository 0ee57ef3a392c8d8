"""Every built-in config against its golden."""

from support import PINNED, ROOT


def test_the_corpus_builds_to_its_goldens(sg):
    result = sg.json("diff", "--rev", PINNED, "--golden", ROOT / "golden", "--strict")
    assert result.json["changes"] == []
    assert [case for case in result.json["cases"] if case["status"] != "same"] == []
    assert result.code == 0
