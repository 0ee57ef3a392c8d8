"""Shards, a real cluster on loopback, and the limits of memory and of the cache."""

import os
import signal
import time

import pytest
from distributed import LocalCluster
from support import BEFORE, tree_state, write_config

from shapeguard.runner import eviction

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


def test_a_cluster_records_the_same_bytes_also_when_a_worker_is_killed(sg, work, configs, tmp_path):
    # The first build of this config waits until its worker is killed.
    marker = tmp_path / "started"
    waits = (
        f"import os, time\ntry:\n    os.mkdir({str(marker)!r})\n    time.sleep(99)\nexcept FileExistsError:\n    pass"
    )
    write_config(work / "configs/waits.config", before=waits)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        run = sg.start("record", "configs", *REV, "--golden", "remote", "--scheduler", cluster.scheduler_address)
        while not marker.exists():
            assert run.poll() is None, run.communicate()
            time.sleep(0.05)
        for worker in cluster.workers.values():
            os.kill(worker.pid, signal.SIGKILL)
        out, err = run.communicate()
    assert run.returncode == 0, out + err
    # Another override keeps the cache from answering.
    assert sg("record", "configs", *REV, "--golden", "local", "--set", "anew=1").code == 0
    assert tree_state(work / "remote") == tree_state(work / "local")


def test_a_case_past_the_memory_limit_is_stopped_and_the_others_finish(sg, work):
    write_config(work / "small.config")
    write_config(work / "large.config", before="import time\nblock = b'x' * 600_000_000\ntime.sleep(99)")
    result = sg.json("record", ".", *REV, "--memory", 0.3, "--mode", "train")
    errors = {case["config"]: case["error"] for case in result.json["cases"]}
    assert result.code == 3 and errors["small.config"] is None and "--memory" in errors["large.config"]


def test_the_cache_evicts_the_oldest_and_nothing_in_use_or_foreign(tmp_path):
    ages = {"builds/a/old": 300, "trees/older/x/file": 400, "ops/newer": 200, "builds/a/in_use": 1, "mine/file": 900}
    for name, hours in ages.items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 100)
        os.utime(path.parent.parent if name.startswith("trees") else path, (0, time.time() - hours * 3600))

    def left(most):
        (tmp_path / "locks/evicted").unlink(missing_ok=True)
        eviction.evict(tmp_path, most)
        return {name for name in ages if (tmp_path / name).exists()}

    assert left(400) == ages.keys()
    assert left(250) == {"ops/newer", "builds/a/in_use", "mine/file"}
    assert left(0) == {"builds/a/in_use", "mine/file"}
