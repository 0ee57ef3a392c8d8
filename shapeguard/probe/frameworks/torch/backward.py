"""Captures gradients through hooks in the autograd graph, while that is built."""

from __future__ import annotations

import functools
from typing import Any, Mapping

import torch

from ..modules.backward import Backward
from .tensors import storage_of


class TorchBackward(Backward):
    def watch_output(self, name: str, raw: Any, caller: str) -> None:
        if _requires_gradient(raw) and self._is_new(name, caller):
            raw.register_hook(functools.partial(self._add, name))

    def edges_of(self, tensors: Mapping[str, Any]) -> dict[tuple[Any, int], str]:
        """Return the tensors' names by their edges in the graph. An operation in place gives a tensor a new edge."""
        return {(raw.grad_fn, raw.output_nr): name for name, raw in tensors.items() if _requires_gradient(raw)}

    def watch_call(
        self, layer: str, caller: str, inputs: dict[tuple[Any, int], str], outputs: Mapping[str, Any]
    ) -> None:
        returned = self.edges_of(outputs)
        for name in (name for edge, name in returned.items() if edge not in inputs):
            self.watch_output(name, outputs[name], caller)
        wanted = {edge: name for edge, name in inputs.items() if edge not in returned and self._is_new(name, layer)}
        # The call has made only nodes that are younger than its inputs.
        start = max((node._sequence_nr() for node, _ in inputs), default=0)
        pending = list({node for node, _ in returned}) if wanted else []
        seen = set(pending)
        for node in pending:
            for index, edge in enumerate(node.next_functions if node._sequence_nr() > start else ()):
                if edge in wanted:
                    node.register_hook(functools.partial(self._add_among, wanted[edge], index))
                elif edge[0] is not None and edge[0] not in seen:
                    seen.add(edge[0])
                    pending.append(edge[0])

    def _add_among(self, name: str, index: int, passed_on: Any, received: Any) -> None:
        self._add(name, passed_on[index])

    def _add(self, name: str, gradient: Any) -> None:
        if gradient is not None:
            so_far = self.gradients[name]
            self.gradients[name] = gradient.detach().clone() if so_far is None else so_far + gradient.detach()


def _requires_gradient(raw: Any) -> bool:
    return (
        isinstance(raw, torch.Tensor)
        and raw.grad_fn is not None
        and torch.is_grad_enabled()
        and storage_of(raw) is not None
    )
