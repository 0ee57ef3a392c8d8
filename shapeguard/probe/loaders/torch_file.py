"""Loads a model file for PyTorch."""

from __future__ import annotations

from importlib.machinery import PathFinder
from typing import Any

from .. import failure
from ..protocol.messages import Build
from .model_file import ModelFileLoader


class Loader(ModelFileLoader):
    @classmethod
    def import_revision(cls, folders: dict[str, str]) -> None:
        """Hide TensorFlow. Some libraries import it whenever it is installed, which takes seconds."""
        super().import_revision(folders)
        usual = PathFinder.find_spec

        def find_spec(name: str, *args: Any, **options: Any) -> Any:
            return None if name == "tensorflow" else usual(name, *args, **options)

        PathFinder.find_spec = staticmethod(find_spec)  # type: ignore[method-assign, assignment]

    def build(self) -> Build:
        try:
            return super().build()
        except failure.ConfigFailure as failed:
            if failure.missing_module(failed.error) == "tensorflow":
                raise failure.WrongLoader("keras_file") from None
            raise
