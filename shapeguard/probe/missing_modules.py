"""Says how to get a module that could not be imported."""

from __future__ import annotations

import os
import shlex
import sys

from . import failure
from .protocol.environment import DISTRIBUTIONS
from .tracking import owners
from .tracking.inputs import module_attribute

_DISTRIBUTIONS = {
    **DISTRIBUTIONS,
    "google": "protobuf",
    **{name: f"git+https://github.com/rwth-i6/{name}" for name in ("i6_models", "i6_native_ops", "sisyphus")},
}
"""What pip has to be given for a module, where that is not the module's own name."""
_OF_THE_SAME_NAME = (
    *("better_exchook", "black", "einops", "flask", "h5py", "librosa", "lovely_tensors", "matplotlib", "numba"),
    *(
        "psutil",
        "safetensors",
        "scipy",
        "sentencepiece",
        "soundfile",
        "torch",
        "torchaudio",
        "transformers",
        "typeguard",
    ),
)
_RECIPES = "i6_core", "i6_experiments", "returnn_common"


def hint(error: BaseException) -> str | None:
    """Return the user's next step, if the error comes from a module that is missing."""
    name = failure.missing_module(error)
    if name is None:
        return None
    package, _, submodule = name.partition(".")
    if submodule:
        # The package is there. Its folder is unknown only if its own import has failed.
        folder = next(iter(module_attribute(sys.modules.get(package), "__path__") or ()), package)
        return f"{folder} has no such module, so the config needs another version of {package}"
    install = shlex.join([sys.executable, "-m", "pip", "install", _DISTRIBUTIONS.get(package, package)])
    if package in _OF_THE_SAME_NAME:
        return f"run: {install}"
    mapping = "; or name its folder under import_paths in the settings"
    if absent := next(filter(_is_absent, sys.path), None):
        mapping = f"; the config imports from {absent}, which is absent: map it under paths in the settings"
    if package in _RECIPES:
        return f"run: git clone https://github.com/rwth-i6/{package}{mapping}"
    # Any other name may be that of a stranger's distribution.
    return f"{'' if package in _DISTRIBUTIONS else 'if that is its name on PyPI, '}run: {install}{mapping}"


def _is_absent(folder: object) -> bool:
    """Return whether an entry of `sys.path` is a folder of the user's that does not exist."""
    is_users = isinstance(folder, str) and os.path.isabs(folder) and not owners.is_installed(folder)
    return is_users and not str(folder).endswith(".zip") and not os.path.exists(str(folder))
