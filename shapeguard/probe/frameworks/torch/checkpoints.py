"""Reads the user's checkpoint without running any code of it, and says which of its keys do not fit a model."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
from typing import Any, Iterator, Mapping
from unittest import mock

import numpy
import torch

from ... import failure, missing_modules
from ...numerics import checkpoints

_load = torch.load


class Checkpoint:
    def __init__(self, path: str) -> None:
        self.path = path
        self._content = content = _read(path)
        state = content.get("model", content)
        self.shapes = {key: tuple(raw.shape) for key, raw in state.items() if torch.is_tensor(raw)}
        self.epoch: int | None = checkpoints.epoch_in_name(path) or _whole_number(content.get("epoch"))
        self.step = _whole_number(content.get("step"))
        """The number of steps that it has been trained for."""

    @contextlib.contextmanager
    def served(self) -> Iterator[None]:
        """Give an engine this checkpoint when it asks for it, and let it read any other file only for its weights."""

        def load(file: Any, *args: Any, **options: Any) -> Any:
            is_own = isinstance(file, (str, os.PathLike)) and os.path.realpath(file) == os.path.realpath(self.path)
            if not is_own:
                return _weights_only(file)
            content = self._take()
            return {"epoch": self.epoch or 1, "step": 1, **(content if "model" in content else {"model": content})}

        with mock.patch.object(torch, "load", load):
            yield

    def load_into(self, module: Any) -> None:
        """Load it where no engine does."""
        self.check(module)
        content = self._take()
        with failure.config_code():
            module.load_state_dict(content.get("model", content), strict=False)

    def check(self, module: Any) -> None:
        checkpoints.check(self.shapes, _shapes(module))

    def spare_keys(self, module: Any) -> list[str]:
        return checkpoints.spare_keys(self.shapes.keys() - _shapes(module).keys())

    def _take(self) -> Mapping[str, Any]:
        # The model holds a copy from now on, and the file is seldom needed again.
        content, self._content = self._content or _read(self.path), {}
        return content


def _read(path: str) -> Mapping[str, Any]:
    try:
        if path.endswith(".safetensors"):
            from safetensors.torch import load_file

            content = load_file(path)
        else:
            content = _weights_only(path)
    except Exception as error:
        if failure.is_environmental(error):
            raise
        refused = re.search(r"Unsupported (?:global: GLOBAL|class) (\S+)", str(error))
        if hint := missing_modules.hint(error):
            reason = f"needs {failure.missing_module(error)} ({hint})"
        elif refused and isinstance(error, pickle.UnpicklingError):
            reason = f"holds {refused[1]}, and loading that would run code; save its tensors alone"
        else:
            reason = f"is damaged, or is none of PyTorch ({type(error).__name__})"
        raise failure.Misfit(f"the checkpoint {reason}") from None
    if not isinstance(content, Mapping) or not isinstance(content.get("model", content), Mapping):
        raise failure.Misfit("the checkpoint holds no state dict, at its top or under 'model'")
    return content


def _weights_only(file: Any) -> Any:
    """Read a file of tensors and plain data. An engine may also save a number of numpy, such as a learning rate."""

    def number(dtype: Any, data: bytes) -> Any:
        return numpy.frombuffer(data, dtype)[0].item()

    dtypes = [type(numpy.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    numbers = [(number, f"numpy.{module}.multiarray.scalar") for module in ("core", "_core")]
    # Only PyTorch 2.6 and later can be told of these.
    can_allow = hasattr(torch.serialization, "get_unsafe_globals_in_checkpoint")
    with torch.serialization.safe_globals([numpy.dtype, *dtypes, *numbers]) if can_allow else contextlib.nullcontext():
        return _load(file, map_location="cpu", weights_only=True)


def _shapes(module: Any) -> dict[str, tuple[int, ...]]:
    return {key: tuple(raw.shape) for key, raw in module.state_dict().items() if torch.is_tensor(raw)}


def _whole_number(value: Any) -> int | None:
    return value if isinstance(value, int) else None
