"""Captures the gradients that pass between the modules, which show where a backward pass first differs."""

from __future__ import annotations

import abc
from typing import Any, Mapping


class Backward(abc.ABC):
    """Is told of the tensors of one forward pass. Of a loop it takes the first step."""

    def __init__(self) -> None:
        self.gradients: dict[str, Any] = {}
        """By the name of each recorded tensor that requires a gradient. None means that none has arrived."""
        self.computed_in: dict[str, str] = {}
        """For each of these, the layer whose code computes the gradient."""

    @abc.abstractmethod
    def watch_output(self, name: str, raw: Any, caller: str) -> None: ...

    @abc.abstractmethod
    def edges_of(self, tensors: Mapping[str, Any]) -> Any:
        """Return what `watch_call` needs to know of a call's inputs, before the call can alter them."""

    @abc.abstractmethod
    def watch_call(self, layer: str, caller: str, inputs: Any, outputs: Mapping[str, Any]) -> None:
        """Capture the gradients that a call gets, and those that it passes on, without an input's other readers'.

        A tensor that the call returns as it got it is left out.
        """

    def _is_new(self, name: str, layer: str) -> bool:
        is_new = name not in self.gradients
        if is_new:
            self.gradients[name], self.computed_in[name] = None, layer
        return is_new
