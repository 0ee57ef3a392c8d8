"""Replaces what PyTorch draws during a pass, as `numerics.draws` describes."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterator

import torch

from ...numerics.draws import GRID, USUAL, Choice, Variant
from ..modules.draws import Drawn, DrawnNumber, Draws
from .tensors import storage_of

_UNIFORM = {"uniform", "rand", "rand_like"}
_NORMAL = {"normal", "randn", "randn_like"}
_INTEGER = {"randint", "randint_like", "random"}
_FIXED = {*_UNIFORM, *_NORMAL, *_INTEGER, "bernoulli", "randperm", "multinomial"}
_SEEDED = {"exponential", "geometric", "log_normal", "cauchy", "poisson", "binomial", "_standard_gamma"}
DRAWING = _FIXED | _SEEDED


class TorchDraws(Draws):
    def __init__(self, variant: Variant = USUAL, layer: Callable[[], str | None] = lambda: None) -> None:
        super().__init__(variant, layer)
        self._grids: dict[Any, tuple[Drawn, Any]] = {}
        """For each storage that is a function of one draw alone: that function of `GRID`."""

    def observe(self, operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = operation_name(operation)
        if name in DRAWING:
            self._draw(name, named_arguments(operation, args, kwargs), result)
        elif self._grids and isinstance(result, torch.Tensor):
            self._follow(name, operation, args, kwargs, result)

    @contextlib.contextmanager
    def in_python(self) -> Iterator[None]:
        """Also follow the drawn numbers that `item` returns."""
        usual = torch.Tensor.item

        def item(raw: Any) -> Any:
            number, known = usual(raw), self._grids.get(storage_of(raw))
            return (
                DrawnNumber(number, self, known[0], known[1].numpy())
                if known and type(number) is float and not known[0].is_integer
                else number
            )

        torch.Tensor.item = item
        try:
            with super().in_python():
                yield
        finally:
            torch.Tensor.item = usual

    def _draw(self, name: str, given: dict[str, Any], result: Any) -> None:
        draw = self._start(result.numel())
        if not draw or name in _SEEDED:
            return
        result.copy_(torch.as_tensor(self._fixed(name, given, result)))
        draw.is_integer = name in _INTEGER
        parameters = (given.get(key) for key in ("p", "self")) if name == "bernoulli" else ()
        rates: Any = next((item for item in parameters if item is not None and item is not result), 0.5)
        # Where nothing is tallied, as in a run without values, the usual outcome of a choice comes by itself.
        if not draw.layer and self._variant is USUAL:
            return
        if name in _UNIFORM | _INTEGER:
            self._settle(draw, _at(name, given, torch.from_numpy(GRID)), result)
        elif name == "bernoulli" and len(distinct := torch.as_tensor(rates).unique()) == 1:
            self._settle(draw, torch.from_numpy(1 - GRID) < float(distinct), result)
        elif name in ("bernoulli", "multinomial") and draw.layer:
            weights = (torch.stack([rates, 1 - rates], -1) if name == "bernoulli" else given["self"]).detach().double()
            self.tally.add_chances(draw.layer, float((weights.amax(-1) / weights.sum(-1)).sum()))

    def _fixed(self, name: str, given: dict[str, Any], result: Any) -> Any:
        if name in _NORMAL:
            return given.get("mean", 0) + given.get("std", 1) * self._variant.normal_quantile
        if name == "bernoulli":
            return given.get("p", 0.5 if given["self"] is result else given["self"]) > 1 - self._variant.quantile
        if name == "randperm":
            return torch.arange(len(result)).flip(0)
        if name == "multinomial":
            return given["self"].argmax(-1, keepdim=True)
        return _at(name, given, self._variant.quantile)

    def _follow(self, name: str, operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Apply to a draw's grid an operation that treats each of its numbers alike."""
        # Most draws are freed at once, and then no operation has to be looked at.
        if all(storage is None or storage.expired() for storage in reversed(self._grids)):
            self._grids.clear()
            return
        known = [self._grids.get(storage_of(item)) for item in args]
        followed = [item for item in known if item]
        if not followed or operation.is_view:
            return
        self._grids.pop(storage_of(result), None)
        draw, grid = followed[0]
        others = [item for item, found in zip(args, known) if isinstance(item, torch.Tensor) and not found]
        if len(followed) > 1 or any(item.numel() != 1 for item in others) or "out" in kwargs:
            return
        if name == "_to_copy":
            draw.is_integer |= not result.is_floating_point() and not Choice.among(grid.to(result.dtype).numpy())
            self._settle(draw, grid.double() if result.is_floating_point() else grid.to(result.dtype), result)
        elif torch.Tag.pointwise in operation.tags and (known[0] or not operation._schema.is_mutable):
            given = (grid.clone() if found else item for item, found in zip(args, known))
            # The grid has more digits than the draw, and an operation may refuse to mix them.
            with contextlib.suppress(RuntimeError):
                draw.is_integer |= name == "floor" and not Choice.among(grid.floor().numpy())
                self._settle(draw, operation(*given, **kwargs).reshape(-1), result)

    def _settle(self, draw: Drawn, grid: Any, result: Any) -> None:
        if choice := Choice.among(grid.detach().numpy()):
            if (outcome := self.outcome(draw, choice, result.numel())) is not None:
                result.fill_(outcome)
        else:
            self._grids[storage_of(result)] = draw, grid.detach()


class Format1Draws(TorchDraws):
    """Gives each draw of PyTorch its median, and leaves Python's to their seed."""

    def _draw(self, name: str, given: dict[str, Any], result: Any) -> None:
        if name in _FIXED:
            value = sum(_bounds(name, given)) // 2 if name in _INTEGER else self._fixed(name, given, result)
            result.copy_(torch.as_tensor(value))

    def uniform_number(self, low: float, high: float) -> None:
        return None


@functools.lru_cache(maxsize=None)
def operation_name(operation: Any) -> str:
    return str(operation.__name__).partition(".")[0].rstrip("_")


def named_arguments(operation: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**dict(zip((argument.name for argument in operation._schema.arguments), args)), **kwargs}


def moments(name: str, given: dict[str, Any]) -> tuple[Any, float, float] | None:
    """Return the family, the mean and the deviation of a uniform or normal draw whose parameters are numbers."""
    if name in _UNIFORM:
        low, high = _bounds(name, given)
        return "uniform", (low + high) / 2, (high - low) / 12**0.5
    mean, deviation = given.get("mean", 0), given.get("std", 1)
    is_plain = name in _NORMAL and not any(isinstance(item, torch.Tensor) for item in (mean, deviation))
    return ("normal", mean, deviation) if is_plain else None


def _bounds(name: str, given: dict[str, Any]) -> tuple[Any, Any]:
    if name in _UNIFORM:
        return given.get("from", 0), given.get("to", 1)
    return given.get("low", given.get("from", 0)), given.get("high") or given.get("to") or 2


def _at(name: str, given: dict[str, Any], quantile: Any) -> Any:
    low, high = _bounds(name, given)
    return low + ((high - low) * quantile if name in _UNIFORM else (high - low) * quantile // 1)
