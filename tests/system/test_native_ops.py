"""RETURNN's native ops, with a real compiler."""

import shutil

import pytest
from support import write_config


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
def test_a_native_op_is_compiled_once_for_all_revisions_and_builds_as_its_stand_in(sg, fork, work):
    lstm = {"class": "rec", "unit": "nativelstm2", "n_out": 4, "direction": -1, "from": "data"}
    config = write_config(
        work / "net.config", {"lstm": lstm, "output": {"class": "get_last_hidden_state", "from": "lstm", "n_out": 8}}
    )
    flags = ["show", config, "--repo", fork.path, "--mode", "eval"]
    lacking = sg(*flags, "--values", env={"CXX": "no-such-compiler"})
    assert lacking.code == 3 and "were not run: install g++" in lacking.out
    (real,), (stood_in,) = (sg.json(*flags, flag).json["cases"] for flag in ("--values", "--no-values"))
    assert real["not_run"] == [] and "native ops" in set(stood_in["stand_ins"]) - set(real["stand_ins"])
    assert [{key: value for key, value in item.items() if key != "values"} for item in real["snapshot"]] == stood_in[
        "snapshot"
    ]
    fork.filler()
    # `false` would fail to compile anything.
    assert sg.json(*flags, "--values", env={"CXX": "false"}).json["cases"] == [real]
