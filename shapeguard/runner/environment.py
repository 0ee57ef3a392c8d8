"""The interpreter that builds the networks."""

import os
import shutil
import sys
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from shapeguard import probe
from shapeguard.errors import UsageError
from shapeguard.processes import ProcessGroup

PROBE = Path(probe.__file__).parent
_FIXED_VARIABLES = {
    # The conv layer chooses its layout by whether a GPU is visible.
    "CUDA_VISIBLE_DEVICES": "",
    # A fork is safe only while the parent has one thread.
    "OPENBLAS_NUM_THREADS": "1",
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
    has_tensorflow: bool
    returnn: str | None
    executable: str = ""

    @classmethod
    def of(cls, python: str | None, processes: ProcessGroup) -> Self:
        executable = shutil.which(python) if python else sys.executable
        if not executable:
            raise UsageError(f"--python {python}: no such interpreter. Give the path of one, such as venv/bin/python.")
        executable = os.path.abspath(executable)
        try:
            done = processes.run([executable, str(PROBE / "__main__.py"), "describe"], probe_variables())
        except OSError as error:
            raise UsageError(
                f"--python {python} does not start: {error.strerror}. Give a Python interpreter."
            ) from None
        try:
            found = msgspec.json.decode(done.stdout.strip().rpartition("\n")[2], type=cls)
        except msgspec.DecodeError:
            said = done.stderr.strip().rpartition("\n")[2] or "it does not answer as Python does"
            raise UsageError(f"--python {python}: {said}. Give an interpreter of Python 3.8 or newer.") from None
        if not found.has_tensorflow:
            raise UsageError(f"{executable} has no TensorFlow. Run: {executable} -m pip install tensorflow tf-keras")
        return msgspec.structs.replace(found, executable=executable)

    @property
    def versions(self) -> dict[str, str]:
        """What a person would call this environment."""
        versions = {"python": self.python}
        for package in self.packages:
            name, _, version = package.partition("-")
            if name.lower() in ("tensorflow", "tensorflow_cpu", "tensorflow_gpu", "tensorflow_macos"):
                versions["tensorflow"] = version
        return versions
