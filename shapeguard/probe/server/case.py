"""Builds one case, in a process of its own."""

from __future__ import annotations

import dataclasses
import os
import tempfile
import time
import traceback

from .. import failure, standins
from ..loaders import BaseLoader
from ..protocol.messages import Build, Job, Untestable
from ..protocol.snapshot import Failure, Snapshot
from ..standins import paths
from ..tracking import coverage, footprint
from . import workdir
from .revision import ImportedRevision


def build(
    job: Job, loader_class: type[BaseLoader], revision: ImportedRevision, cache: str, scratch: str
) -> Build | Untestable:
    """Return the snapshot or the config's failure. An exception from here is shapeguard's or the machine's."""
    started = time.process_time()
    mirror, compiled, watcher = os.path.join(scratch, "root"), os.path.join(cache, "ops"), revision.watcher
    _isolate(job, revision, mirror, scratch)
    watcher.resume(mirror)
    watcher.note("file", job.config)
    failure.hidden_folders += [
        mirror + job.workdir,
        mirror,
        os.path.dirname(job.config),
        job.workdir,
        *job.import_paths,
        *(folder for _, folder in job.paths),
    ]
    loader = loader_class(job, compiled)
    try:
        result = loader.build()
    except failure.ConfigFailure as failed:
        watcher.pause()
        error, layer = failed.error, failed.layer
        if not loader.IMPORTS_PACKAGES and (untestable := revision.untestable(error)):
            return untestable
        watcher.note_mentions(str(error))
        message, exception = failure.summary(error), type(failure.unwrapped(error)).__name__
        lines = traceback.format_exception(type(error), error, error.__traceback__, limit=-40)
        result = Build(
            Snapshot(failure=Failure(message, layer, loader.passes_over(error), exception)),
            line=loader.line_of(error, layer),
            hint=revision.hint(error) or loader.hint(error),
            traceback="".join(lines).encode(errors="replace").decode()[-20_000:],
        )
    watcher.pause()
    revision.check(job.config)
    folders, unused = [package.folder for package in revision.tested], revision.unused_packages
    lacked = (f"had no stand-in for {name}" for name in sorted(standins.newer_than_format_1) if job.format == 1)
    borrowed = revision.borrowed()
    return dataclasses.replace(
        result,
        snapshot=dataclasses.replace(result.snapshot, format=job.format, step=job.step, given=job.given),
        inventory=loader.inventory,
        loader=job.loader,
        stand_ins=tuple(sorted(standins.used)),
        seconds=time.process_time() - started,
        inputs=watcher.states,
        format_1_faults=(*result.format_1_faults, *lacked),
        looked_for=revision.looked_for,
        importers=tuple(sorted(watcher.importers)),
        borrowed=borrowed,
        unused_packages=tuple(unused),
        unused_package=" or ".join(unused) if unused and len(unused) == len(folders) else None,
        footprint=footprint.of_build(),
        coverage={name: lines for folder in folders for name, lines in coverage.within(folder).items()},
    )


def _isolate(job: Job, revision: ImportedRevision, mirror: str, scratch: str) -> None:
    """Send new files to `scratch`, and let the config import the modules beside it."""
    import numpy

    # The fork has reseeded Python's generator. Reseed numpy's too, so that a config that draws numbers shows as flaky.
    numpy.random.seed()
    tempfile.tempdir = scratch
    paths.set_mapping(job.paths)
    workdir.enter(job.workdir, mirror)
    revision.add_to_path([os.path.dirname(job.config), *job.import_paths])
