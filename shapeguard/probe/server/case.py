"""Builds one case, in a process of its own. The host's `runner.job` says what a job holds."""

from __future__ import annotations

import os
import sys
import tempfile
import time
import traceback
from typing import Any

from .. import failure, standins
from .. import loaders as backends
from ..loaders.returnn import eras
from ..loaders.returnn.config import LoadedConfig
from ..loaders.returnn.standins import cluster, modules, vocabularies
from ..numerics import seeded
from ..tracking import footprint
from ..tracking.inputs import Watcher
from . import workdir


def build(job: dict[str, Any], backend: Any, trees: list[str], cache: str, scratch: str) -> dict[str, Any]:
    """A failure of the config is a result. An exception from here is a fault of ours or of the machine."""
    started = time.process_time()
    if job["traced"]:
        footprint.start()
    path, folder = job["config"], os.path.dirname(job["config"])
    mirror, compiled = os.path.join(scratch, "root"), os.path.join(cache, "ops")
    watcher = _isolate(job, [*trees, os.path.join(cache, "bytecode"), compiled, scratch], mirror, scratch)
    loaded = LoadedConfig(path, job["mode"], job["overrides"])
    result: dict[str, Any]
    case = backend.Case(job, loaded, compiled)
    try:
        vocabularies.install(loaded.config)
        loaded.load()
        seeded.set_frames(loaded.config.int("shapeguard_frames", 0))
        case.construct()
    except (Exception, SystemExit) as error:
        watcher.stop()
        if isinstance(error, backends.Elsewhere) or failure.is_environmental(error):
            raise
        layer = case.layer_of(error)
        folders = [*trees, mirror + job["workdir"], mirror, folder, job["workdir"], *job["import_paths"]]
        message = failure.summary(error, folders)
        passed_over = isinstance(error, failure.PassedOver) or (job["if_mode"] and case.lacks_mode())
        if job["if_network"] and loaded.is_for_theano():
            message, passed_over = "not a config for TensorFlow or PyTorch", True
        result = {
            "snapshot": {"failure": {"error": message, "layer": layer, "passed_over": passed_over}},
            "line": failure.line_of(error, layer, path),
            "hint": loaded.hint(error),
            "traceback": traceback.format_exc(limit=-40).encode(errors="replace").decode()[-20_000:],
        }
    else:
        result = {**case.describe(), "behavior_versions": eras.behavior_versions()}
        watcher.stop()
    return {
        **result,
        "stand_ins": sorted(standins.used),
        "seconds": time.process_time() - started,
        "inputs": {os.fsencode(key).decode(errors="replace"): state for key, state in watcher.states.items()},
        "footprint": footprint.within(trees[-1]) if job["traced"] else None,
    }


def _isolate(job: dict[str, Any], ours: list[str], mirror: str, scratch: str) -> Watcher:
    import numpy

    # Python's own generator is seeded anew by the fork. A config that draws numbers must show as flaky.
    numpy.random.seed()
    tempfile.tempdir = scratch
    workdir.enter(job["workdir"], mirror)
    sys.path[1:1] = [os.path.dirname(job["config"]), *job["import_paths"]]
    sys.argv = ["rnn.py", job["config"]]
    watcher = Watcher(ours, mirror)
    watcher.note("file:" + job["config"])
    watcher.start()
    cluster.install()
    modules.install()
    return watcher
