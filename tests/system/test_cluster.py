"""A real dask cluster on loopback."""

import os
import signal
import time

import psutil
from distributed import LocalCluster
from support import BEFORE, Result, tree_state, tutorial_files, write_config

REV = ("--rev", f"pypi:{BEFORE}")


def waiting(marker):
    """Code with which the first build waits until its worker is killed."""
    return f"import os, time\ntry:\n  os.mkdir({str(marker)!r})\n  time.sleep(99)\nexcept FileExistsError:\n  pass"


def with_workers_killed(cluster, marker, sg, *arguments):
    run = sg.start(*arguments, "--scheduler", cluster.scheduler_address)
    while not marker.exists():
        assert run.poll() is None, run.communicate()
        time.sleep(0.05)
    for worker in cluster.workers.values():
        os.kill(worker.pid, signal.SIGKILL)
    out, err = run.communicate()
    return Result(run.returncode, out, err)


def test_a_cluster_records_the_same_bytes_also_when_a_worker_is_killed(sg, work, tmp_path):
    for index in range(3):
        write_config(work / f"configs/{index}.config", extern_data={"data": {"dim": index + 1}})
    write_config(work / "configs/waits.config", before=waiting(tmp_path / "started"))
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        result = with_workers_killed(cluster, tmp_path / "started", sg, "record", "configs", *REV, "--golden", "remote")
    assert result.code == 0, result
    # Another override keeps the cache from answering.
    assert sg("record", "configs", *REV, "--golden", "local", "--set", "anew=1").code == 0
    assert tree_state(work / "remote") == tree_state(work / "local")


def test_a_cluster_bisects_a_model_file_over_releases_as_this_machine_does(sg, work, tmp_path):
    """The releases bring dependencies in overlays, and the cause is inspected with tensors on the shared disk."""
    model = tutorial_files("guard-a-pytorch-model")["decoder.py"]
    (work / "decoder.py").write_text(f"{model}\nturn = 0\n{waiting(tmp_path / 'started')}")
    arguments = "bisect", "pypi:1.30.0", "pypi:1.30.1", "decoder.py", "--package", "x-transformers", "--mode", "train"
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        remote = with_workers_killed(cluster, tmp_path / "started", sg, *arguments, "--format", "json").json
    local = sg.json(*arguments, "--set", "turn=1").json
    assert remote == local and local["revisions_built"] >= 2
    (culprit,) = local["culprits"]
    assert culprit["release"] == "1.30.1" and any(change["difference"] for change in culprit["changes"])


def test_a_worker_builds_under_the_hosts_variables_and_leaves_no_process(sg, library, work, tmp_path):
    environs = {}
    for name, size in (("host", 2), ("worker", 5)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "helper.py").write_text(f"SIZE = {size}")
        environs[name] = {"PYTHONPATH": str(tmp_path / name), "FACTOR": str(size)}
    config = library.model("helper.SIZE * int(os.environ['FACTOR'])", before="import os, helper")
    arguments = ("show", config, *library.flags())
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, env=environs["worker"]) as cluster:
        remote = sg.json(*arguments, "--scheduler", cluster.scheduler_address, env=environs["host"])
        assert [psutil.Process(worker.pid).children() for worker in cluster.workers.values()] == [[]]
    assert remote.json["cases"][0]["snapshot"][-1]["shape"] == "[B, T, 4]"
    local = sg.json(*arguments, env=environs["host"])
    assert (local.err, local.json) == ("", remote.json)


def test_an_interrupted_run_leaves_no_process_on_a_worker(sg, library, work):
    hang = f"import os, subprocess\nos.makedirs('{work}/started', exist_ok=True)\nsubprocess.run(['sleep', '600'])"
    config = library.model(2, before=hang)
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        process = sg.start("show", config, *library.flags(), "--scheduler", cluster.scheduler_address)
        while not (work / "started").exists():
            assert process.poll() is None
            time.sleep(0.05)
        children = psutil.Process(cluster.workers[0].pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        process.communicate()
        assert children and psutil.wait_procs(children, timeout=30)[1] == []
