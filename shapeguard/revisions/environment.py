"""Finds out what a Python interpreter has installed, and gives the variables under which the probe runs in it."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from shapeguard.core.errors import UsageError
from shapeguard.core.loaders import FRAMEWORKS, install_command
from shapeguard.probe.protocol.environment import Environment
from shapeguard.system.processes import ProcessGroup

PROBE = Path(__file__).parent.parent / "probe"
_FIXED_VARIABLES = {
    # The conv layer chooses its layout by whether a GPU is visible.
    "CUDA_VISIBLE_DEVICES": "",
    # Older revisions look for a CUDA toolkit even so, and a build would then depend on the one that a machine has.
    "DISABLE_CUDA": "1",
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


def describe_environment(
    python: Path | str | None,
    processes: ProcessGroup,
    packages: Sequence[str] = (),
    variables: dict[str, str] | None = None,
    flag: str = "",
) -> Environment:
    """Describe an interpreter, by default our own, and find the frameworks and the given packages in it.

    `flag` is what the user has written for it, if that is not `--python`.
    """
    executable = sys.executable if python is None else shutil.which(python)
    flag = flag or f"--python {python}"
    if not executable:
        raise UsageError(f"{flag}: no such interpreter. Give the path of one, such as venv/bin/python.")
    executable = os.path.abspath(executable)
    command = [executable, str(PROBE / "__main__.py"), "describe", executable, *FRAMEWORKS, *packages]
    try:
        done = processes.run(command, variables or probe_variables())
    except OSError as error:
        raise UsageError(f"{flag} does not start: {error.strerror}. Give a Python interpreter.") from None
    try:
        # msgspec's own decoder refuses paths that are not UTF-8.
        environment = msgspec.convert(json.loads(done.stdout.strip().rpartition("\n")[2]), Environment)
    except (json.JSONDecodeError, msgspec.ValidationError):
        said = done.stderr.strip().rpartition("\n")[2] or "it does not answer as Python does"
        raise UsageError(f"{flag}: {said}. Give an interpreter of Python 3.8 or newer.") from None
    if not any(map(environment.has, FRAMEWORKS)):
        raise UsageError(
            f"{executable} has no TensorFlow and no PyTorch. Run: {install_command(executable, 'tensorflow')}"
        )
    return environment
