"""Loads a model file for PyTorch, or for Keras on PyTorch."""

from __future__ import annotations

import contextlib
import importlib
from importlib.machinery import PathFinder
from typing import Any

from .. import failure
from ..protocol.messages import Build
from .model_file import ModelFileLoader


class Loader(ModelFileLoader):
    @classmethod
    def import_libraries(cls) -> None:
        """Hide TensorFlow. Some libraries import it whenever it is installed, which takes seconds."""
        usual = PathFinder.find_spec

        def find_spec(name: str, *args: Any, **options: Any) -> Any:
            return None if name == "tensorflow" else usual(name, *args, **options)

        PathFinder.find_spec = staticmethod(find_spec)  # type: ignore[method-assign, assignment]
        # Libraries ask this whether they are being compiled, and each build would then import it.
        with contextlib.suppress(Exception):
            importlib.import_module("torch._dynamo")

    def build(self) -> Build:
        try:
            return super().build()
        except failure.ConfigFailure as failed:
            if failure.is_for_lack_of(failed.error, "tensorflow"):
                raise failure.WrongLoader("keras_file") from None
            raise
