"""Goldens that the release of format 1 wrote, against today's way of running a case."""

import json
import shutil

from support import CONFIGS, PINNED, by_config, causes


def test_an_old_golden_is_compared_on_what_it_holds_until_it_is_recorded_again(sg, work):
    shutil.copytree(CONFIGS.parent / "format1_models", work, dirs_exist_ok=True)
    flags = [".", "--rev", PINNED, "--values"]
    result = sg.json("diff", *flags)
    cases = {case["config"]: case for case in result.json["cases"]}
    assert (result.code, result.json["changes"]) == (0, [])
    assert [cases[f"{name}.config"]["status"] for name in ("amp", "lazy", "net")] == ["same", "unbuildable", "same"]
    assert "had no stand-in for SentencePieces" in cases["pieces.config"]["not_exercised"][-1]
    lacking, wrong = cases["amp.config"]["not_exercised"]
    assert (
        lacking.endswith(f"To add them: shapeguard record . --rev {PINNED} --values") and "ignored torch_amp" in wrong
    )
    edited = sg.json("diff", "amp.config", *flags[1:], "--set", "factor=5000")
    assert causes(edited.json["changes"]) == {("(model)", "values")}

    recorded = sg.json("record", *flags)
    assert (recorded.code, recorded.json["changes"]) == (0, [])
    assert json.loads((work / "golden/manifest.json").read_text())["format"] == 2
    assert '"kind": "gradient"' in (work / "golden/net.config.golden").read_text()
    assert '"bfloat16"' in (work / "golden/amp.config.golden").read_text()
    again = sg.json("diff", *flags)
    assert again.code == 0 and by_config(again.json["cases"])["net.config"]["not_exercised"][0].startswith(
        "other steps"
    )


def test_built_in_configs_that_are_newer_than_the_goldens_raise_no_alarm(sg):
    parts = ["builtin:frontend/lstm", "builtin:frontend/norms"]
    result = sg.json("diff", *parts, "--golden", CONFIGS.parent / "format1", "--rev", PINNED, "--values")
    assert result.code == 0 and {case["status"] for case in result.json["cases"]} == {"same"}
    assert result.json["remarks"] == ["Not compared, as they are newer than the goldens: 6 built-in cases."]
