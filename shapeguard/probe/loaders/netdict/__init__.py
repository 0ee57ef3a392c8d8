"""Loads a RETURNN config that has a net dict, and builds its TensorFlow graph."""

from __future__ import annotations

import dataclasses
import importlib
import linecache
import sys
from typing import Any

from ... import failure
from ...frameworks.tensorflow import tf1_names
from ...numerics.checkpoints import epoch_in_name
from ...protocol.messages import Build, Job
from ...protocol.snapshot import Snapshot
from ...standins import used
from .. import with_misfit
from ..returnn import ReturnnLoader, eras
from . import checkpoints, export, inventory, layers, native_ops, signature
from .walk import Walk


class Loader(ReturnnLoader):
    LARGE_MODULES = (
        *ReturnnLoader.LARGE_MODULES,
        *(
            f"returnn/{name}.py"
            for name in ("tf/layers/*", "tf/network", "tf/util/basic", "tf/util/data", "*native_op")
        ),
        *(f"returnn/{name}.py" for name in ("tf/native_op", "pretrain", "util/task_system")),
    )

    @classmethod
    def import_revision(cls, folders: dict[str, str]) -> None:
        super().import_revision(folders)
        for name in ("pretrain", "tf.network", "tf.layers.basic", "tf.layers.rec", "tf.native_op"):
            importlib.import_module("returnn." + name)
        eras.select_tensorflow()
        # The first look-up imports the remaining modules of layers.
        importlib.import_module("returnn.tf.network").get_layer_class("copy")

    def __init__(self, job: Job, compiled_ops: str) -> None:
        if job.checkpoint and not job.epoch:
            job = dataclasses.replace(job, epoch=epoch_in_name(job.checkpoint))
        super().__init__(job, compiled_ops)
        checkpoints.skip_those_of_the_config()
        _stand_in_for_gpu()
        native_ops.install(compiled_ops if job.values else None)
        if job.format > 1:
            tf1_names.select_rows_in_where()

    def default_modes(self) -> tuple[str, ...]:
        return ("train", "search") if self.loaded.can_search else ("train",)

    def build_loaded(self) -> Build:
        job, loaded = self.job, self.loaded
        with failure.config_code(eras.layer_under_construction):
            if loaded.config.has("get_model"):
                raise failure.WrongLoader("frontend")
            if job.optional_config and not loaded.has_network():
                raise failure.NoSuchCase("defines no network")
            net_dict = loaded.net_dict(job.epoch)
            if self.lacks_optional_mode():
                raise failure.NoSuchCase(f"the mode {job.mode} does not apply to this network")
        exported = export.network(loaded.config, net_dict) if job.task == "export" else None
        if self.inventory:
            outline, net_dict = inventory.outline(net_dict), inventory.tagged(net_dict, self.inventory)
        loaded.watch_reads()
        with failure.config_code(eras.layer_under_construction):
            network = self._construct(net_dict)
        walk = Walk(network)
        found = layers.read(walk)
        if self.inventory:
            from .objective import Objective

            if job.mode != "search" and network.eval_flag:
                # A loss may go by the behaviour version too.
                Objective(network, walk).build_losses()
            self.inventory.graph = inventory.graph_digest()
            inventory.add_stages(self.inventory, loaded, outline)
        signatures = {name: signature.of(layer) for name, layer in walk.layers.items()}
        if exported:
            exported = dataclasses.replace(exported, settings=export.settings(loaded))
        # These import TensorFlow, which the server has not loaded yet when it imports this module.
        if job.task == "laws":
            from .laws import try_all

            return Build(Snapshot(found), signatures, try_all(walk, loaded.main_batch() if job.values else None))
        if job.values and job.format == 1:
            from .feed import feeds
            from .values import LayerValues, start

            values = LayerValues(start(walk, job.format, step=0), walk, found)
            found = values.on_main_batch(feeds(walk.extern, loaded.main_batch()))
        elif job.values:
            from .training import Training

            found = layers.with_outputs(found, walk, loaded.config)
            try:
                build = Training(network, walk, found, loaded, job).measure()
            except failure.Misfit as misfit:
                build = with_misfit(Build(Snapshot(found)), misfit)
            return dataclasses.replace(build, signatures=signatures, export=exported)
        return Build(Snapshot(found), signatures, export=exported)

    def _construct(self, net_dict: dict[str, Any]) -> Any:
        import tensorflow as tf
        from returnn.tf.network import ExternData, TFNetwork
        from returnn.tf.util.basic import get_global_train_flag_placeholder

        config, mode = self.loaded.config, self.job.mode
        is_forward = mode == "eval" and self.job.format > 1 and config.value("task", None) == "forward"
        if self.job.format > 1:
            # As the engine does. Initializers without a seed of their own then draw the same on every run.
            tf.compat.v1.set_random_seed(42)
        extern_data = ExternData()
        options = eras.accepted(extern_data.init_from_config, auto_create_placeholders=True)
        extern_data.init_from_config(config, **options)
        self.loaded.check_sizes(extern_data)
        network = TFNetwork(
            name="root",
            config=config,
            extern_data=extern_data,
            rnd_seed=1,
            train_flag=get_global_train_flag_placeholder() if mode == "train" else False,
            eval_flag=config.bool("search_do_eval", True) if mode == "search" else not is_forward,
            search_flag=config.bool("forward_use_search", False) if is_forward else mode == "search",
        )
        if self.job.up_to:
            for name in self.job.up_to:
                network.construct_layer(net_dict, name)
            return network
        network.construct_from_dict(net_dict)
        searched = config.list("search_train_network_layers")
        if mode == "train" and searched:
            eras.construct_search_net(network, net_dict, searched)
        return network


def _stand_in_for_gpu() -> None:
    """Tell code that asserts a GPU that there is one, and code that chooses by it that there is none."""
    from returnn.tf.util import basic

    def is_available(*args: Any, **options: Any) -> bool:
        frame = sys._getframe(1)
        asserted = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("assert is_gpu")
        if asserted:
            used.add("GPU")
        return asserted

    # The real ones start TensorFlow's devices in order to learn that we have hidden the GPUs.
    for name in ("is_gpu_available", "is_gpu_available_in_session"):
        if hasattr(basic, name):
            setattr(basic, name, is_available)
