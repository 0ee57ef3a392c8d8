"""What the observer needs to know of a framework, and of a library that wraps its tensors and modules."""

from __future__ import annotations

import abc
import dataclasses
import inspect
from contextlib import nullcontext
from types import FunctionType
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Hashable, Iterator, Mapping, NamedTuple

from ...numerics import seeded
from ...numerics.draws import Variant
from ...protocol.snapshot import FORMAT, Measurement
from .backward import Backward
from .flow import Flow
from .initial import InitialDraws

if TYPE_CHECKING:
    from .model import Model


class DimInfo(NamedTuple):
    key: Hashable
    """Equal for tags of the same dim."""
    size: int | None
    is_batch: bool


@dataclasses.dataclass
class CapturedTensor:
    """A tensor as it was at the moment at which it entered or left a module."""

    shape: tuple[int | None, ...]
    dtype: str
    array: Any
    dims: tuple[Any, ...] | None = None
    """The library's dim tags, if the tensor has any."""
    feature_axis: int | None = None
    sparse_dim: Any = None
    lengths: dict[int, Any] = dataclasses.field(default_factory=dict)


class ModuleVariable(NamedTuple):
    name: str
    raw: Any
    is_state: bool
    """Whether the module keeps or computes it, and does not learn it."""
    is_trainable: bool
    last_axis_is_output: bool = False
    is_saved: bool = True
    """Whether a checkpoint holds it, as far as the module tells."""


class InputCopy(NamedTuple):
    tensor: Any
    gradient: Callable[[], Any] | None = None
    """If it is differentiated: returns its gradient after the backward pass, as an array or None."""


class Adapter(abc.ABC):
    """A framework implements the abstract methods. A raw tensor is one of the framework's own."""

    module_classes: tuple[type, ...]
    model_class: type[Model]

    def __init__(self, format: int = FORMAT) -> None:
        self.format = format

    @abc.abstractmethod
    def variables(self, module: Any) -> Iterator[ModuleVariable]:
        """Yield the module's own variables."""

    @abc.abstractmethod
    def is_tensor(self, value: Any) -> bool: ...

    @abc.abstractmethod
    def as_tensor(self, array: Any) -> Any: ...

    @abc.abstractmethod
    def shape_of(self, raw: Any) -> tuple[int | None, ...]: ...

    @abc.abstractmethod
    def dtype_of(self, raw: Any) -> str: ...

    @abc.abstractmethod
    def array_of(self, raw: Any) -> Any:
        """Return a dense tensor as a numpy array that may share its memory, and None for any other."""

    @abc.abstractmethod
    def storage_of(self, raw: Any) -> Hashable:
        """Return a key for the memory of a dense tensor, and None for any other."""

    @abc.abstractmethod
    def tensor_like(self, raw: Any, array: Any) -> Any:
        """Return an array as a tensor of the same dtype as another."""

    @abc.abstractmethod
    def overwrite(self, raw: Any, array: Any) -> None:
        """Write numbers into a tensor without a trace for the backward pass, unless that is not safe."""

    @abc.abstractmethod
    def initial_draws(self) -> InitialDraws: ...

    @abc.abstractmethod
    def flow(self, variant: Variant, layer: Callable[[], str | None] = lambda: None, follows: bool = False) -> Flow:
        """Return the observer of one pass's operations. Its draws are tallied for the layer that `layer` names."""

    @abc.abstractmethod
    def backward(self) -> Backward: ...

    @abc.abstractmethod
    def differentiable(self, is_enabled: bool) -> ContextManager[object]:
        """Return the context for a forward pass that may be differentiated, or for one of inference."""

    @abc.abstractmethod
    def input_copy(self, raw: Any, trains: bool, is_wanted: bool) -> InputCopy:
        """Copy an input for the running pass. It gets a gradient in training, if it asks for one or one `is_wanted`."""

    @abc.abstractmethod
    def lead_to(self, tensors: list[Any], results: list[Any]) -> list[bool]:
        """Return for each tensor of the running forward pass whether gradients from the results would reach it."""

    @abc.abstractmethod
    def differentiate(self, tensors: list[Any], gradients: list[Any]) -> bool:
        """Run the backward pass from tensors whose gradients are these arrays. Return False if none has one."""

    @abc.abstractmethod
    def updates(
        self, make_optimizer: Callable[[], Any], variables: Mapping[str, Any], owners: Mapping[str, str], step: str
    ) -> list[Measurement]:
        """Measure what the optimizer does with seeded gradients, if there is one. The model is useless afterwards."""

    def saved(self, model: Model, owners: Mapping[str, str], step: str) -> list[Measurement]:
        """Measure what the library's own checkpoint holds, if its keys are not the names of the variables."""
        return []

    def in_float64(self) -> ContextManager[object]:
        """Return a context in which to compute in float64 what the model computes in float32."""
        return nullcontext()

    def has_autocast(self) -> bool:
        return False

    def without_autocast(self) -> ContextManager[object]:
        return nullcontext()

    def reset_generators(self) -> None:
        seeded.reset_generators(0)

    def children(self, module: Any) -> Mapping[str, Any]:
        """Return a module's attributes by their names. Those that are modules are its children."""
        return dict(vars(module))

    def entry_points(self, module_class: type) -> Iterator[tuple[FunctionType, str]]:
        """Yield a module's public methods with their names. `__call__` and `forward` get an empty name."""
        for base in module_class.__mro__:
            is_library = base.__module__.startswith("torch.") or base in self.module_classes
            for name, member in vars(base).items():
                is_call = name in ("__call__", "forward")
                if inspect.isfunction(member) and (is_call or not (is_library or name.startswith("_"))):
                    function = inspect.unwrap(member)
                    if hasattr(function, "__globals__") and not inspect.isgeneratorfunction(function):
                        yield function, "" if is_call else name

    def raw(self, tensor: Any) -> Any:
        return tensor

    def dense(self, raw: Any) -> Any:
        """Return a sparse or ragged tensor as one that `array_of` can read, and any other as it is."""
        return raw

    def is_float(self, raw: Any) -> bool:
        return "float" in self.dtype_of(raw)

    def capture(self, tensor: Any, values: bool) -> CapturedTensor:
        """Describe a tensor. The array shares its memory."""
        return CapturedTensor(self.shape_of(tensor), self.dtype_of(tensor), self.array_of(tensor) if values else None)

    def read_lengths(self, captured: CapturedTensor) -> None:  # noqa: B027
        """Fill in the sequence lengths from the dim tags. This is called once the step has ended."""

    def lengths_in(self, arguments: list[Any]) -> Iterator[tuple[int, ...]]:
        """Yield the lengths that each dynamic dim tag in a function's arguments has so far, without computing any."""
        yield from ()

    def describe_dim(self, tag: Any) -> DimInfo:
        raise TypeError("plain tensors have no dim tags")

    def contents(self, value: Any) -> Any:
        """Return a container's items as a dict, list or tuple. Any other result means it is not a container."""
        if dataclasses.is_dataclass(value):
            return {item.name: getattr(value, item.name, None) for item in dataclasses.fields(value)}
        if self.format == 1 or isinstance(value, (list, tuple)) or callable(value):
            return value
        if isinstance(value, dict):
            return dict(sorted(value.items(), key=lambda item: str(item[0])))
        attributes = getattr(value, "__dict__", {})
        return dict(sorted(attributes.items())) if any(map(self.is_tensor, attributes.values())) else value

    def has_first_result(self, result: Any) -> bool:
        """Return whether the first tensor in a module's result stands for it. In a dict, each has only its key."""
        return self.format == 1 or not isinstance(result, dict) or dataclasses.is_dataclass(result)

    def tensors_in(self, value: Any, key: str = "", in_list: bool = False) -> Iterator[tuple[str, Any, bool]]:
        """Yield each tensor with its path, such as `[1][h]`, and whether that passes a list item after the first."""
        if self.is_tensor(value):
            yield key, value, in_list
        elif key.count("[") < 6 and not isinstance(value, (*self.module_classes, type)):
            value = self.contents(value)
            if isinstance(value, (dict, list, tuple)):
                for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                    is_later_item = isinstance(value, list) and name != 0
                    yield from self.tensors_in(item, f"{key}[{name}]", in_list or is_later_item)
