"""Turns a user's file into a run, as its own engine would. There is one module or folder for each kind of file.

Each defines a class `Loader`, and has a row in the host's `core.loaders`. The server imports it before the framework.
"""

from __future__ import annotations

import abc
from dataclasses import replace

from .. import failure, missing_modules
from ..protocol.inventory import Inventory
from ..protocol.messages import Build, Job
from ..protocol.snapshot import NotRun


class BaseLoader(abc.ABC):
    """Builds one case. An instance lives in a process of its own, and may patch what it likes."""

    LARGE_MODULES: tuple[str, ...] = ()
    """Globs for the revision's files that are worth byte-compiling while the framework is imported."""
    IMPORTS_PACKAGES = True
    """Whether the revision's packages are imported for all cases. Otherwise each file does that in its own way."""

    def __init__(self, job: Job, compiled_ops: str) -> None:
        self.job, self.compiled_ops = job, compiled_ops
        self.inventory: Inventory | None = None
        """For the task of that name. It is kept also if the build fails."""

    @classmethod  # noqa: B027
    def import_libraries(cls) -> None:
        """Import what all revisions need besides the framework, once for each server."""

    @classmethod  # noqa: B027
    def import_revision(cls, folders: dict[str, str]) -> None:
        """Import what all cases need, once for each revision. An exception makes the revision untestable."""

    @abc.abstractmethod
    def build(self) -> Build:
        """Build the snapshot, running all of the config's and the revision's code inside `failure.config_code`."""

    def default_modes(self) -> tuple[str, ...]:
        """Return the default modes that the config has, as far as it has been loaded."""
        return ()

    def lacks_optional_mode(self) -> bool:
        return self.job.optional_mode and self.job.mode not in (self.default_modes() or [self.job.main_mode])

    def passes_over(self, error: BaseException) -> bool:
        """Return whether a case that has failed is an optional one that does not exist."""
        return isinstance(error, failure.NoSuchCase) or self.lacks_optional_mode()

    def line_of(self, error: BaseException, layer: str | None) -> int | None:
        return failure.line_in(error, self.job.config)

    def hint(self, error: BaseException) -> str | None:
        """Return the user's next step after a failure, if one is known."""
        return "correct the syntax" if isinstance(error, SyntaxError) else missing_modules.hint(error)


def with_misfit(build: Build, misfit: failure.Misfit) -> Build:
    """Return a build without values, in which each layer says that the user's files do not fit."""
    reason = NotRun("unable", failure.summary(misfit))
    layers = tuple(replace(layer, not_run=reason) for layer in build.snapshot.layers)
    return replace(build, snapshot=replace(build.snapshot, layers=layers), misfit=reason.detail)
