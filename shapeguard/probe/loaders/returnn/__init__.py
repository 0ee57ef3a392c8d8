"""The base of the `netdict` and `frontend` loaders. It reads a RETURNN config at any revision, without its data."""

from __future__ import annotations

import abc
import dataclasses
import os
import sys

from ... import failure
from ...protocol.messages import Build, Job
from ...tracking import footprint, owners
from .. import BaseLoader
from . import cluster, eras, inventory, source, vocabularies
from .config import LoadedConfig

_CLASS_REGISTRIES = (
    "_init_layer_class_dict",
    "_init_loss_class_dict",
    "_create_rnn_cells_dict",
    "_init_optimizer_classes_dict",
    "auto_register_layer_classes",
)


class ReturnnLoader(BaseLoader):
    LARGE_MODULES: tuple[str, ...] = tuple(
        f"returnn/{name}.py"
        for name in ("util/basic", "util/better_exchook", "config", "datasets/basic", "tensor/*", "frontend/*")
    )
    package_folders: tuple[str, ...] = ()

    @classmethod
    def import_revision(cls, folders: dict[str, str]) -> None:
        owners.library_folders.append(os.path.join(folders["returnn"], ""))
        cls.package_folders = tuple(folders.values())
        footprint.class_registries.update(_CLASS_REGISTRIES)
        eras.import_returnn()

    def __init__(self, job: Job, compiled_ops: str) -> None:
        super().__init__(job, compiled_ops)
        sys.argv = ["rnn.py", job.config]
        if job.draft is not None:
            source.use_draft(job.config, job.draft)
        self.loaded = LoadedConfig(job.config, self.task(), job.overrides)
        self.inventory = inventory.start() if job.task == "inventory" else None
        cluster.install()
        vocabularies.install(self.loaded.config)

    def task(self) -> str:
        """Return the config's `task` in this mode."""
        return self.job.mode

    def build(self) -> Build:
        with failure.config_code(eras.layer_under_construction):
            self.loaded.load()
        try:
            return dataclasses.replace(self.build_loaded(), behavior_versions=eras.behavior_versions())
        finally:
            if self.inventory:
                inventory.add_settings(self.inventory, self.loaded)

    @abc.abstractmethod
    def build_loaded(self) -> Build:
        """Build the snapshot of the config that has been loaded."""

    def passes_over(self, error: BaseException) -> bool:
        return super().passes_over(error) or (self.job.optional_config and self.loaded.is_for_theano())

    def line_of(self, error: BaseException, layer: str | None) -> int | None:
        return source.config_line(self.job.config, super().line_of(error, layer), layer)

    def hint(self, error: BaseException) -> str | None:
        return super().hint(error) or self.loaded.hint(error)
