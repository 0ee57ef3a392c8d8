"""Measures what an optimizer does with given gradients.

The gradients are seeded, so a change in the real ones does not show here again, and Adam does not blow up their
rounding. The variables are cut down to a corner of each, so the optimizer's state takes no memory. They are put into
float64, in which a small learning rate still moves them. The model is useless afterwards.
"""

from __future__ import annotations

from typing import Any, Callable, Iterable, Mapping, NamedTuple

import torch

from ... import failure
from ...numerics import fingerprint, seeded
from ...protocol.snapshot import Measurement
from .draws import TorchDraws
from .flow import TorchFlow
from .tensors import array_of

_CORNER = 8
# These options choose among ways to compute the same update.
_IMPLEMENTATIONS = "foreach", "fused", "capturable", "differentiable"


class Optimizer(NamedTuple):
    optimizer: Any
    update: Callable[[], None]
    """Does all that the engine does between the backward pass and the next batch."""
    settings: dict[str, float | None]
    """What else decides the update."""


def shrink(variables: Iterable[Any]) -> None:
    """Cut the variables down. Do this before the optimizer is made, which may keep copies of them."""
    for raw in variables:
        raw.data = raw.data[(slice(_CORNER),) * raw.dim()].to(torch.promote_types(raw.dtype, torch.float64), copy=True)


def measure(made: Optimizer, variables: Mapping[str, Any], owners: Mapping[str, str], step: str) -> list[Measurement]:
    groups = {id(raw): group for group in made.optimizer.param_groups for raw in group["params"]}
    before = {name: raw.detach().clone() for name, raw in variables.items()}
    gradients = {name: seeded.gradients(raw.shape) for name, raw in variables.items()}
    numbers: dict[str, dict[str, float]] = {name: _options(groups.get(id(raw), {})) for name, raw in variables.items()}
    for turn in range(2):
        for name, raw in variables.items():
            raw.grad = torch.tensor(gradients[name][turn], dtype=raw.dtype)
        with failure.config_code(), TorchFlow(TorchDraws()):
            made.update()
    found = [Measurement(step, "update", numbers=made.settings)]
    for name, raw in variables.items():
        moved = fingerprint.of_variable(array_of(raw - before[name]))
        options = fingerprint.single_numbers(numbers[name]) or None
        found.append(Measurement(owners[name], "update", name, values=moved, numbers=options))
    return found


def _options(group: Mapping[str, Any]) -> dict[str, float]:
    """Return the numbers and switches among a parameter group's options. A pair such as `betas` gives two."""
    items = [(key, value) for key, value in group.items() if not isinstance(value, (tuple, list))]
    items += [
        (f"{key}[{i}]", item) for key in group if isinstance(group[key], tuple) for i, item in enumerate(group[key])
    ]
    return {
        key: value for key, value in sorted(items) if type(value) in (int, float, bool) and key not in _IMPLEMENTATIONS
    }
