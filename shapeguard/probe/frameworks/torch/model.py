"""Finds a model's modules and variables, and seeds the variables."""

from __future__ import annotations

from typing import Any

import numpy
import torch

from ...numerics import seeded
from .tensors import Adapter, ModuleVariable

ROOT = "(model)"


class Model:
    def __init__(self, root: Any, adapter: Adapter) -> None:
        self.root, self.adapter = root, adapter
        self.modules = [("", root)]
        self.paths = {id(root): ""}
        """The path of each module, by its id. A module that is shared has the shortest of its paths."""
        for path, module in self.modules:
            for name, child in {**vars(module).get("_modules", {}), **vars(module)}.items():
                if isinstance(child, adapter.module_classes) and id(child) not in self.paths:
                    self.paths[id(child)] = f"{path}.{name}".lstrip(".")
                    self.modules.append((self.paths[id(child)], child))
        found = [
            (path, module, variable._replace(name=f"{path}.{variable.name}".lstrip(".")))
            for path, module in self.modules
            for variable in adapter.variables(module)
        ]
        self.variables = list({id(item[2].raw): item for item in reversed(found)}.values())[::-1]
        """The path of a module, that module, and its variable under the full name. A shared one is listed once."""
        self.trainable = {variable.name for _, _, variable in self.variables if variable.raw.requires_grad}
        """As the model was made. A step may freeze or unfreeze variables."""
        self.order_dependent: dict[str, list[str]] = {}

    def set_training(self, flag: bool) -> None:
        for _, module in self.modules:
            if isinstance(module, torch.nn.Module):
                module.train(flag)
                break

    def seed(self) -> None:
        found = [(item[2].raw, spec) for item in self.variables if (spec := _spec(*item))]
        specs = [spec for _, spec in found]
        self.order_dependent = seeded.order_dependent(specs)
        for (raw, _), value in zip(found, seeded.variable_values(specs)):
            raw.data.copy_(torch.from_numpy(numpy.asarray(value)))


def _spec(path: str, module: Any, variable: ModuleVariable) -> seeded.VariableSpec | None:
    """Describe how to seed a variable. Return None for integers, and for a computed table such as a filterbank."""
    raw = variable.raw.detach()
    if not raw.is_floating_point() or not raw.numel():
        return None
    shape, sizes = list(raw.shape), seeded.squeezed(raw.shape)
    is_constant_vector = len(sizes) < 2 and bool(raw.min() == raw.max())
    if variable.is_state and not is_constant_vector:
        return None
    # A variable with one element looks constant even if it was drawn at random, so only 1 marks it as a scale.
    is_scale = is_constant_vector and bool(raw.min() > 0 if raw.numel() > 1 else raw.min() == 1)
    fan_in = shape[0] if variable.first_axis_is_input else int(numpy.prod(shape[1:]))
    if "Embedding" in type(module).__name__:
        fan_in = 1
    deviation = None if len(shape) < 2 or is_constant_vector else max(fan_in, 1) ** -0.5
    return seeded.VariableSpec(variable.name, path, shape, tuple(sorted(sizes)), is_scale, deviation)
