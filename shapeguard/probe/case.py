"""Builds one case, in a process of its own.

The host's `runner.job` says what a job holds.
"""

from __future__ import annotations

import os
import sys
import tempfile
import time
import traceback
from typing import Any

from . import eras, export, facets, failure, signature, standins, workdir
from .config import LoadedConfig
from .inputs import Watcher
from .standins import checkpoints, cluster, gpu, modules, native_ops, vocabularies
from .walk import Walk


class _PassedOver(failure.Explained):
    pass


def build(job: dict[str, Any], tree: str, cache: str, scratch: str) -> dict[str, Any]:
    """A failure of the config is a result. An exception from here is a fault of ours or of the machine."""
    started = time.process_time()
    path, folder = job["config"], os.path.dirname(job["config"])
    mirror = os.path.join(scratch, "root")
    compiled = os.path.join(cache, "ops")
    watcher = _isolate(job, [tree, os.path.join(cache, "bytecode"), compiled, scratch], mirror, scratch)
    native_ops.install(compiled if job["values"] else None)
    loaded = LoadedConfig(path, job["mode"], job["overrides"])
    result: dict[str, Any] = {}
    try:
        net = _construct(job, loaded, result)
    except (Exception, SystemExit) as error:
        watcher.stop()
        if failure.is_environmental(error):
            raise
        layer = failure.layer_of(error)
        folders = [tree, mirror + job["workdir"], mirror, folder, job["workdir"], *job["import_paths"]]
        message = failure.summary(error, folders)
        passed_over = isinstance(error, _PassedOver) or (job["if_searches"] and not loaded.can_search)
        if job["if_network"] and loaded.is_for_theano():
            message, passed_over = "not a config for TensorFlow", True
        result.update(
            snapshot={"failure": {"error": message, "layer": layer, "passed_over": passed_over}},
            line=failure.line_of(error, layer, path),
            hint=loaded.hint(error),
            traceback=traceback.format_exc(limit=-40).encode(errors="replace").decode()[-20_000:],
        )
    else:
        walk = Walk(net)
        layers = facets.layers_of(walk)
        result["signatures"] = {name: signature.signature(layer) for name, layer in walk.layers.items()}
        if job["task"] == "laws":
            from .laws import try_all

            result["trials"] = try_all(walk, job["values"])
        elif job["values"]:
            from .run.layers import add_values

            add_values(walk, layers)
        watcher.stop()
        result["snapshot"] = {"layers": layers}
        if job["task"] == "export":
            result["export"]["settings"] = export.settings(loaded)
    result.update(stand_ins=sorted(standins.used), seconds=time.process_time() - started)
    result["inputs"] = {os.fsencode(key).decode(errors="replace"): state for key, state in watcher.states.items()}
    return result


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
    for module in (checkpoints, cluster, gpu, modules):
        module.install()
    return watcher


def _construct(job: dict[str, Any], loaded: LoadedConfig, result: dict[str, Any]) -> Any:
    from returnn.tf.network import ExternData, TFNetwork
    from returnn.tf.util.basic import get_global_train_flag_placeholder

    vocabularies.install(loaded.config)
    loaded.load()
    result["behavior_versions"] = eras.behavior_versions(loaded.config)
    if job["if_network"] and not loaded.has_network():
        raise _PassedOver("defines no network")
    net_dict = loaded.net_dict(job["epoch"])
    if job["if_searches"] and not loaded.can_search:
        raise _PassedOver("the network cannot search")
    if job["task"] == "export":
        result["export"] = export.network(loaded, net_dict)
    config, mode = loaded.config, job["mode"]
    loaded.watch_reads()
    extern_data = ExternData()
    extern_data.init_from_config(config, **eras.placeholder_options(extern_data))
    loaded.check_sizes(extern_data)
    net = TFNetwork(
        name="root",
        config=config,
        extern_data=extern_data,
        rnd_seed=1,
        train_flag=get_global_train_flag_placeholder() if mode == "train" else False,
        eval_flag=mode != "search" or config.bool("search_do_eval", True),
        search_flag=mode == "search",
    )
    net.construct_from_dict(net_dict)
    searched = config.list("search_train_network_layers")
    if mode == "train" and searched:
        eras.construct_search_net(net, net_dict, searched)
    return net
