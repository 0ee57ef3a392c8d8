"""The backend for net dicts, on TensorFlow."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
from typing import Any

from ... import failure
from ... import loaders as backends
from ...frameworks.tensorflow import tf1_names
from ...standins import library_names
from ..returnn import eras
from ..returnn.config import LoadedConfig
from . import export, facets, signature
from .standins import checkpoints, gpu, native_ops
from .walk import Walk

MODULES = ("tf/layers/*.py", "tf/network.py", "tf/util/basic.py", "tf/util/data.py", "tensor/*.py", "util/basic.py")
"""The large ones that every case imports."""


def import_library() -> None:
    if importlib.util.find_spec("tf_keras"):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf

    # TensorFlow loads Keras on first use, which would otherwise be once a revision.
    with contextlib.suppress(ImportError, AttributeError):
        tf.compat.v1.nn.rnn_cell.RNNCell  # noqa: B018
    tf.debugging.disable_traceback_filtering()
    # The table of kernels is filled on first use too. No op may be made here: that starts a thread.
    from tensorflow.python.framework import kernels

    kernels.get_registered_kernels_for_op("Mul")
    _spare_deep_stacks()
    library_names.install()
    library_names.install_for_tensorflow()
    tf1_names.install()


def _spare_deep_stacks() -> None:
    """TensorFlow keeps the Python stack of each op, and RETURNN recurses once a layer: quadratic in the depth."""
    from tensorflow.python.framework import error_interpolation, ops

    usual = ops._create_c_op
    none = eras.accepted(usual, extract_traceback=False)

    def create(*args: Any, **options: Any) -> Any:
        try:
            sys._getframe(1000)
        except ValueError:
            return usual(*args, **options)
        return usual(*args, **{**options, **none})

    ops._create_c_op = create
    # This would quote the stack of an op that fails.
    error_interpolation.interpolate_graph = lambda message, graph: message


def import_returnn() -> None:
    for name in ("pretrain", "tf.network", "tf.layers.basic", "tf.layers.rec", "tf.native_op"):
        importlib.import_module("returnn." + name)
    eras.select_tensorflow()
    # The first look-up imports the remaining modules of layers.
    importlib.import_module("returnn.tf.network").get_layer_class("copy")


class Case:
    def __init__(self, job: dict[str, Any], loaded: LoadedConfig, compiled: str) -> None:
        self._job, self._loaded = job, loaded
        self._export: dict[str, Any] = {}
        checkpoints.install()
        gpu.install_for_tensorflow()
        native_ops.install(compiled if job["values"] else None)

    def lacks_mode(self) -> bool:
        """Whether the mode is one that the config, as far as it has got, is not known to have."""
        return bool(self._job["mode"] == "eval" or (self._job["mode"] == "search" and not self._loaded.can_search))

    def layer_of(self, error: BaseException) -> str | None:
        return failure.innermost(error, eras.layer_under_construction)

    def construct(self) -> None:
        """An exception from here is the config's."""
        from returnn.tf.network import ExternData, TFNetwork
        from returnn.tf.util.basic import get_global_train_flag_placeholder

        job, loaded = self._job, self._loaded
        config, mode = loaded.config, job["mode"]
        if config.has("get_model"):
            raise backends.Elsewhere("frontend")
        if job["if_network"] and not loaded.has_network():
            raise failure.PassedOver("defines no network")
        net_dict = loaded.net_dict(job["epoch"])
        if job["if_mode"] and self.lacks_mode():
            raise failure.PassedOver(f"the network has no use for the mode {mode}")
        if job["task"] == "export":
            self._export = export.network(loaded, net_dict)
        loaded.watch_reads()
        extern_data = ExternData()
        extern_data.init_from_config(config, **eras.placeholder_options(extern_data))
        loaded.check_sizes(extern_data)
        self._net = TFNetwork(
            name="root",
            config=config,
            extern_data=extern_data,
            rnd_seed=1,
            train_flag=get_global_train_flag_placeholder() if mode == "train" else False,
            eval_flag=mode != "search" or config.bool("search_do_eval", True),
            search_flag=mode == "search",
        )
        self._net.construct_from_dict(net_dict)
        searched = config.list("search_train_network_layers")
        if mode == "train" and searched:
            eras.construct_search_net(self._net, net_dict, searched)

    def describe(self) -> dict[str, Any]:
        """Fields of the host's `Build`. An exception from here is ours."""
        walk = Walk(self._net)
        layers = facets.layers_of(walk)
        result: dict[str, Any] = {
            "snapshot": {"layers": layers},
            "signatures": {name: signature.signature(layer) for name, layer in walk.layers.items()},
        }
        if self._job["task"] == "export":
            result["export"] = {**self._export, "settings": export.settings(self._loaded)}
        if self._job["task"] == "laws":
            from .laws import try_all

            result["trials"] = try_all(walk, self._job["values"])
        elif self._job["values"]:
            from .values import add_values

            add_values(walk, layers)
        return result
