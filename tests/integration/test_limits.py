"""Shards, and the limits of memory."""

import pytest
from support import BEFORE, write_config

REV = ("--rev", f"pypi:{BEFORE}")


@pytest.fixture
def configs(work):
    for index in range(5):
        write_config(work / f"configs/{index}.config", extern_data={"data": {"dim": index + 1}})


def test_shards_cover_the_corpus_once(sg, work, configs):
    assert sg("record", "configs", *REV).code == 0
    (work / "configs/4.config").unlink()
    shards = [sg.json("diff", "configs", *REV, "--shard", f"{number}/3") for number in (1, 2, 3)]
    found = [[(case["config"][8], case["status"]) for case in shard.json["cases"]] for shard in shards]
    assert found == [[("0", "same"), ("3", "same"), ("4", "missing")], [("1", "same")], [("2", "same")]]
    assert [sg("diff", "configs", *REV, "--shard", text).code for text in ("0/2", "3/2", "1/9", "half")] == [2] * 4


def test_a_case_past_the_memory_limit_is_stopped_and_the_others_finish(sg, work):
    write_config(work / "small.config")
    write_config(work / "large.config", before="import time\nblock = b'x' * 600_000_000\ntime.sleep(99)")
    result = sg.json("record", ".", *REV, "--memory", 0.3, "--mode", "train")
    errors = {case["config"]: case["error"] for case in result.json["cases"]}
    assert result.code == 3 and errors["small.config"] is None and "--memory" in errors["large.config"]


def test_a_case_that_the_system_kills_beside_others_runs_again_alone(sg, work, tmp_path):
    kill = "os.kill(os.getpid(), 9)"
    marker = repr(str(tmp_path / "tried"))
    write_config(
        work / "once.config", before=f"import os\nif not os.path.exists({marker}):\n os.mkdir({marker}); {kill}"
    )
    write_config(work / "always.config", before=f"import os\n{kill}")
    result = sg.json("record", ".", *REV, "-j", 2, "--mode", "train")
    errors = {case["config"]: case["error"] for case in result.json["cases"]}
    assert result.code == 3 and errors["once.config"] is None and "out of memory" in errors["always.config"]
