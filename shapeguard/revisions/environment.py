"""The interpreter that builds the networks."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from shapeguard import probe
from shapeguard.core.errors import UsageError
from shapeguard.probe import loaders as backends
from shapeguard.system.processes import ProcessGroup

PROBE = Path(probe.__file__).parent
_FIXED_VARIABLES = {
    # The conv layer chooses its layout by whether a GPU is visible.
    "CUDA_VISIBLE_DEVICES": "",
    # A fork is safe only while the parent has one thread.
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    # RETURNN checks its layers with `assert`.
    "PYTHONOPTIMIZE": "",
    "PYTHONWARNINGS": "",
    # oneDNN picks its kernels, and so its rounding, by the CPU.
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


def probe_variables() -> dict[str, str]:
    variables = {**os.environ, **_FIXED_VARIABLES}
    if variables.get("PYTHONPATH"):
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, variables["PYTHONPATH"].split(os.pathsep)))
    return variables


class Environment(Struct, frozen=True):
    python: str
    machine: str
    path: list[str]
    packages: list[str]
    """Each as `name-version`."""
    backends: list[str]
    """Those whose library it has."""
    installed: dict[str, str | None]
    """The folders of the packages that were asked about."""
    executable: str = ""

    @classmethod
    def of(cls, python: str | None, processes: ProcessGroup, packages: Sequence[str] = ()) -> Self:
        executable = shutil.which(python) if python else sys.executable
        if not executable:
            raise UsageError(f"--python {python}: no such interpreter. Give the path of one, such as venv/bin/python.")
        executable = os.path.abspath(executable)
        try:
            done = processes.run([executable, str(PROBE / "__main__.py"), "describe", *packages], probe_variables())
        except OSError as error:
            raise UsageError(
                f"--python {python} does not start: {error.strerror}. Give a Python interpreter."
            ) from None
        try:
            found = msgspec.json.decode(done.stdout.strip().rpartition("\n")[2], type=cls)
        except msgspec.DecodeError:
            said = done.stderr.strip().rpartition("\n")[2] or "it does not answer as Python does"
            raise UsageError(f"--python {python}: {said}. Give an interpreter of Python 3.8 or newer.") from None
        if not found.backends:
            command = f"{executable} -m pip install {backends.INSTALL['netdict']}"
            raise UsageError(f"{executable} has no TensorFlow and no PyTorch. Run: {command}")
        return msgspec.structs.replace(found, executable=executable)

    @property
    def identity(self) -> object:
        """All of it that a snapshot can depend on."""
        return self.python, self.machine, self.path, self.packages, self.executable

    @property
    def versions(self) -> dict[str, str]:
        """What a person would call this environment."""
        versions = {"python": self.python}
        for package in self.packages:
            name, _, version = package.partition("-")
            library = re.sub(r"_(cpu|gpu|macos)$", "", name.lower())
            if library in backends.LIBRARIES.values():
                versions[library] = version.partition("+")[0]
        return versions
