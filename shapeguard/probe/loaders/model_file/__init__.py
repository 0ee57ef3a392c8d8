"""The base of the loaders of model files, which define `get_model` and `get_inputs`, and need no RETURNN."""

from __future__ import annotations

import dataclasses
import importlib

from ... import failure
from ...protocol.messages import Build, Job
from .. import BaseLoader, with_misfit

_MODES = "train", "eval"


class ModelFileLoader(BaseLoader):
    IMPORTS_PACKAGES = False

    @classmethod
    def import_revision(cls, folders: dict[str, str]) -> None:
        importlib.import_module(".step", __name__)
        importlib.import_module("...frameworks.modules.observer", __name__)
        importlib.import_module("...frameworks.modules.draws", __name__).install_for_python()

    def default_modes(self) -> tuple[str, ...]:
        return _MODES[:1]

    def build(self) -> Build:
        if self.job.mode not in _MODES:
            raise failure.ConfigFailure(failure.ProbeError(f"a model file has no mode {self.job.mode}; use eval"), None)
        try:
            return self._observe(self.job)
        except failure.Misfit as misfit:
            job = dataclasses.replace(self.job, values=False, checkpoint="", inputs="", inspection=None)
            return with_misfit(self._observe(job), misfit)

    def _observe(self, job: Job) -> Build:
        from ...frameworks.modules.observer import observe
        from .file import ModelFile
        from .step import FileStep

        file = ModelFile(job)
        driver, draws = file.load()
        self._step = step = FileStep(file, driver, job)
        build = observe(step, driver.adapter, job, made=(driver.model, draws))
        if build.snapshot.run:
            run = dataclasses.replace(build.snapshot.run, projection=step.projection, outputs_by_key=True)
            build = dataclasses.replace(build, snapshot=dataclasses.replace(build.snapshot, run=run))
        return dataclasses.replace(build, not_exercised=(*build.not_exercised, *file.omitted, *step.omitted))

    def hint(self, error: BaseException) -> str | None:
        is_in_training = hasattr(self, "_step") and self._step.is_training and not isinstance(error, failure.ProbeError)
        return super().hint(error) or ("if the model cannot train, give --mode eval" if is_in_training else None)
