"""Calls a model in the way of its library."""

from __future__ import annotations

import abc
import sys
from typing import Any

import numpy

from ... import failure
from ...frameworks import keras
from ...frameworks.modules.adapter import Adapter
from ...numerics import checkpoints


class Driver(abc.ABC):
    model: Any
    adapter: Adapter
    framework: str

    @abc.abstractmethod
    def is_built(self) -> bool:
        """Return whether the model has its variables. Otherwise its first call makes them."""

    @abc.abstractmethod
    def set_train_flag(self, train_flag: bool) -> None: ...

    @abc.abstractmethod
    def call(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Any: ...

    @abc.abstractmethod
    def load_checkpoint(self, path: str) -> list[str]:
        """Load the user's weights or raise `Misfit`, and return phrases for `Build.not_exercised`."""

    @abc.abstractmethod
    def optimizer(self, given: Any) -> tuple[Any, bool]:
        """Return what the adapter takes, given the result of `get_optimizer` or None, and whether there is one."""

    def converted(self, arguments: Any) -> Any:
        """Return the arguments as the library's own training would pass them."""
        return arguments

    def checkpoint(self) -> dict[str, Any] | None:
        return None

    def added_losses(self) -> list[Any]:
        """Return what the model has added to the loss in its last call, such as regularizers."""
        return []


class TorchDriver(Driver):
    framework = "torch"

    def __init__(self, model: Any) -> None:
        from ...frameworks.torch.adapter import TorchAdapter

        self.model, self.adapter = model, TorchAdapter()

    def is_built(self) -> bool:
        from torch.nn.parameter import is_lazy

        return not any(map(is_lazy, (*self.model.parameters(), *self.model.buffers())))

    def set_train_flag(self, train_flag: bool) -> None:
        self.model.train(train_flag)

    def call(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return self.model(*positional, **named)

    def checkpoint(self) -> dict[str, Any]:
        with failure.config_code():
            return dict(self.model.state_dict())

    def load_checkpoint(self, path: str) -> list[str]:
        from ...frameworks.torch.checkpoints import Checkpoint

        checkpoint = Checkpoint(path)
        checkpoint.load_into(self.model)
        return [checkpoints.NO_INITIAL_VALUES, *checkpoint.spare_keys(self.model)]

    def optimizer(self, given: Any) -> tuple[Any, bool]:
        from ...frameworks.torch.update import Optimizer

        return given and Optimizer(given, given.step, {}), given is not None


class KerasDriver(Driver):
    def __init__(self, model: Any, library: Any) -> None:
        from ...frameworks.keras.adapter import adapter_for

        self.model, self.adapter, self.framework = model, adapter_for(library), keras.backend_of(library)

    @staticmethod
    def use_float64() -> None:
        """Let new layers on TensorFlow compute in float64. On PyTorch, the observer does that for each operation."""
        for library in filter(None, map(sys.modules.get, ("keras", "tf_keras"))):
            if library.backend.backend() == "tensorflow" and library.mixed_precision.global_policy().name == "float32":
                library.backend.set_floatx("float64")
                library.mixed_precision.set_global_policy("float64")

    def is_built(self) -> bool:
        return all(layer.built for layer in self.model._flatten_layers())

    def set_train_flag(self, train_flag: bool) -> None:
        self._train_flag = train_flag

    def call(self, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return self.model(*positional, **{"training": self._train_flag, **named})

    def converted(self, arguments: Any) -> Any:
        if isinstance(arguments, numpy.ndarray) and (arguments.dtype.kind in "biufc" or self.framework != "torch"):
            return self.adapter.as_tensor(arguments)
        if type(arguments) in (list, tuple):
            return type(arguments)(map(self.converted, arguments))
        if isinstance(arguments, dict):
            return {key: self.converted(item) for key, item in arguments.items()}
        return arguments

    def added_losses(self) -> list[Any]:
        return list(self.model.losses)

    def load_checkpoint(self, path: str) -> list[str]:
        try:
            with failure.config_code():
                # A checkpoint of TensorFlow is named without the ending of its index.
                self.model.load_weights(path[: -len(".index")] if path.endswith(".index") else path)
        except failure.ConfigFailure as failed:
            raise failure.Misfit(f"Keras does not load the checkpoint ({failure.summary(failed.error)})") from None
        return [checkpoints.NO_INITIAL_VALUES]

    def optimizer(self, given: Any) -> tuple[Any, bool]:
        optimizer = getattr(self.model, "optimizer", None) if given is None else given
        return (self.model, optimizer), optimizer is not None
