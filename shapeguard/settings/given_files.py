"""Finds the user's checkpoint and inputs, and takes their digests, by which a golden knows them again."""

import functools
import hashlib
import os
import re
from pathlib import Path

from shapeguard.core.case import GivenFile
from shapeguard.core.errors import UsageError
from shapeguard.settings.options import ConfigOptions
from shapeguard.system.files import absolute

INPUTS_LIMIT = 1 << 28


def of(options: ConfigOptions) -> tuple[GivenFile | None, GivenFile | None]:
    """Return the checkpoint and the inputs. Where the settings name them, `--no-values` turns them off."""
    if options.values is False:
        return None, None
    checkpoint, inputs = options.checkpoint, options.inputs
    return _checkpoint(str(checkpoint)) if checkpoint else None, _inputs(str(inputs)) if inputs else None


def _checkpoint(name: str) -> GivenFile:
    """Take any of the names of a checkpoint. Of TensorFlow's files, the index has a checksum of each tensor."""
    stem = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", name)
    path = next(filter(os.path.isfile, (stem + ".index", name, name + ".pt")), None)
    if path is None:
        raise UsageError(f"--checkpoint {name}: no such file. Give one such as epoch.040.pt or epoch.040.index.")
    return _given(path)


def _inputs(name: str) -> GivenFile:
    if not os.path.isfile(name):
        raise UsageError(f"--inputs {name}: no such file. Give an .npz file with an array for each input.")
    if os.path.getsize(name) > INPUTS_LIMIT:
        raise UsageError(f"--inputs {name} is larger than {INPUTS_LIMIT >> 20} MiB, the limit. Give one batch.")
    return _given(name)


def _given(name: str) -> GivenFile:
    path, status = absolute(name), os.stat(name)
    return GivenFile(path, _digest(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)))


@functools.cache
def _digest(path: Path, stamp: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
