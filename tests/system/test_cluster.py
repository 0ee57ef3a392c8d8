"""A real dask cluster on loopback."""

import os
import signal
import time

from distributed import LocalCluster
from support import BEFORE, tree_state, write_config

REV = ("--rev", f"pypi:{BEFORE}")


def test_a_cluster_records_the_same_bytes_also_when_a_worker_is_killed(sg, work, tmp_path):
    for index in range(5):
        write_config(work / f"configs/{index}.config", extern_data={"data": {"dim": index + 1}})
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
