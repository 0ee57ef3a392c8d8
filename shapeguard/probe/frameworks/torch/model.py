"""A model's modules by their paths, and its variables."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any, Iterator

import numpy
import torch

from ...numerics import seeded

ROOT = "(model)"


def frontend() -> Any:
    return sys.modules["returnn.frontend"]


def dtype_name(raw: Any) -> str:
    return str(raw.dtype).rpartition(".")[2]


@dataclass
class Variable:
    name: str
    path: str
    """That of its module."""
    raw: Any
    trainable: bool
    is_state: bool
    """It is kept or computed by the module, and not learnt."""
    fan_in: int

    def record(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "shape": list(self.raw.shape),
            "dtype": dtype_name(self.raw),
            "trainable": self.trainable,
        }


class Model:
    def __init__(self, root: Any) -> None:
        self.modules = [("", root)]
        self.paths = {id(root): ""}
        """By the id of each module. One that is shared has the shortest of its paths."""
        for path, module in self.modules:
            for name, child in _children(module):
                if id(child) not in self.paths:
                    self.paths[id(child)] = f"{path}.{name}".lstrip(".")
                    self.modules.append((self.paths[id(child)], child))
        found = (variable for path, module in self.modules for variable in _variables(path, module))
        self.variables = list({id(variable.raw): variable for variable in reversed(list(found))}.values())[::-1]
        self.turns: dict[str, list[str]] = {}
        """For each path, the variables whose values depend on the order in which they were made."""

    def set_training(self, flag: bool) -> None:
        for _, module in self.modules:
            if isinstance(module, torch.nn.Module):
                module.train(flag)
                break

    def seed(self) -> None:
        """As for net dicts. A table that a module computes, such as a filterbank, stays as it is."""
        keyed = []
        for variable in self.variables:
            raw = variable.raw.detach()
            if raw.is_floating_point() and raw.numel():
                sizes = seeded.squeezed(raw.shape)
                is_even = len(sizes) < 2 and bool(raw.min() == raw.max())
                # A single number is even also if it was drawn.
                is_scale = is_even and bool(raw.min() > 0 if raw.numel() > 1 else raw.min() == 1)
                if is_even or not variable.is_state:
                    keyed.append((variable, is_even, (variable.path, tuple(sorted(sizes)), is_scale)))
        alike = Counter(key for _, _, key in keyed)
        taken: Counter[Any] = Counter()
        for variable, is_even, key in keyed:
            shape = list(variable.raw.shape)
            if len(shape) < 2 or is_even:
                value = seeded.vector((key, taken[key]), shape, is_scale=key[2])
            else:
                value = seeded.matrix((key, taken[key]), shape, max(variable.fan_in, 1) ** -0.5)
            taken[key] += 1
            if alike[key] > 1:
                self.turns.setdefault(variable.path, []).append(variable.name)
            variable.raw.data.copy_(torch.from_numpy(numpy.asarray(value)))


def _children(module: Any) -> Iterator[tuple[str, Any]]:
    members = {**vars(module).get("_modules", {}), **vars(module)}
    return ((name, item) for name, item in members.items() if isinstance(item, (torch.nn.Module, frontend().Module)))


def _variables(path: str, module: Any) -> Iterator[Variable]:
    def variable(name: str, raw: Any, is_state: bool, first_is_input: bool = False) -> Variable:
        fan_in = raw.shape[0] if first_is_input else int(numpy.prod(raw.shape[1:]))
        fan_in = 1 if "Embedding" in type(module).__name__ else fan_in
        return Variable(f"{path}.{name}".lstrip("."), path, raw, bool(raw.requires_grad), is_state, fan_in)

    if isinstance(module, torch.nn.Module):
        yield from (variable(name, raw, False) for name, raw in module.named_parameters(recurse=False))
        for name, raw in module.named_buffers(recurse=False):
            if name not in module._non_persistent_buffers_set:
                yield variable(name, raw, True)
    else:
        for name, item in vars(module).items():
            if isinstance(item, frontend().Parameter):
                is_product = len(item.dims) == 2 and item.dims[0] == getattr(module, "in_dim", None)
                yield variable(name, item.raw_tensor, bool(item.auxiliary), is_product)
