"""Teaches the observer TensorFlow's tensors and variables. A library such as Keras adds its modules."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Hashable, Iterator, cast

import numpy
import tensorflow as tf

from ....numerics.draws import Variant
from ...modules.adapter import Adapter, InputCopy
from ...modules.model import Model
from . import tensors
from .backward import TapeBackward, requires_gradient
from .draws import EagerDraws
from .operations import EagerFlow, EagerInitialDraws


class _Model(Model):
    def remember(self) -> None:
        self._remembered = {item.name: tensors.array_of(item.raw).copy() for _, _, item in self.variables}

    def restore(self) -> dict[str, Any]:
        moved = {}
        for _, _, item in self.variables:
            before, after = self._remembered[item.name], tensors.array_of(item.raw)
            if before.shape == after.shape and before.tobytes() != after.tobytes():
                kind = numpy.promote_types(before.dtype, numpy.float64)
                moved[item.name] = after.astype(kind) - before.astype(kind)
                self._assign(item.raw, before)
        return moved

    def take_gradients(self) -> dict[str, Any]:
        adapter = cast(EagerAdapter, self.adapter)
        found, adapter.gradients = adapter.gradients, {}
        parameters = (item for _, _, item in self.variables if not item.is_state)
        return {item.name: tensors.array_of(found.get(tensors.key_of(item.raw))) for item in parameters}

    def _identity(self, raw: Any) -> Hashable:
        return tensors.key_of(raw)

    def _assign(self, raw: Any, array: Any) -> None:
        raw.assign(numpy.array(array, raw.dtype.as_numpy_dtype))


class EagerAdapter(Adapter):
    model_class = _Model

    def __init__(self) -> None:
        super().__init__()
        # The layers inside a `tf.function` would have no values.
        tf.config.run_functions_eagerly(True)
        self.gradients: dict[Hashable, Any] = {}
        """Those of the last backward pass, by the keys of their variables."""
        self._tape: Any = None
        self._inputs: list[Any] = []
        self._backward = TapeBackward()

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, tf.Tensor)

    def as_tensor(self, array: Any) -> Any:
        return tf.constant(array)

    def contents(self, value: Any) -> Any:
        is_composite = isinstance(value, (tf.RaggedTensor, tf.SparseTensor))
        return tuple(tf.nest.flatten(value, expand_composites=True)) if is_composite else super().contents(value)

    def shape_of(self, raw: Any) -> tuple[int | None, ...]:
        return tuple(raw.shape) if raw.shape.rank is not None else ()

    def dtype_of(self, raw: Any) -> str:
        return str(raw.dtype.name)

    def array_of(self, raw: Any) -> Any:
        return tensors.array_of(raw)

    def storage_of(self, raw: Any) -> Hashable:
        memory = tensors.memory_of(raw)
        return None if memory is None else int(memory.ctypes.data)

    def tensor_like(self, raw: Any, array: Any) -> Any:
        return tf.constant(numpy.array(array, raw.dtype.as_numpy_dtype))

    def overwrite(self, raw: Any, array: Any) -> None:
        # TensorFlow keeps one tensor for each scalar constant.
        if array.ndim:
            tensors.memory_of(raw)[...] = array

    def initial_draws(self) -> EagerInitialDraws:
        return EagerInitialDraws()

    def flow(
        self, variant: Variant, layer: Callable[[], str | None] = lambda: None, follows: bool = False
    ) -> EagerFlow:
        return EagerFlow(EagerDraws(variant, layer), follows)

    def backward(self) -> TapeBackward:
        self._backward = TapeBackward()
        return self._backward

    @contextlib.contextmanager
    def differentiable(self, is_enabled: bool) -> Iterator[None]:
        self._inputs = []
        with tf.GradientTape(persistent=True) if is_enabled else contextlib.nullcontext() as self._tape:
            yield

    def input_copy(self, raw: Any, trains: bool, is_wanted: bool) -> InputCopy:
        if not (trains and is_wanted and raw.dtype.is_floating):
            return InputCopy(raw)
        self._tape.watch(raw)
        self._inputs.append(raw)
        return InputCopy(raw, lambda: tensors.array_of(self.gradients.get(tensors.key_of(raw))))

    def lead_to(self, tensors: list[Any], results: list[Any]) -> list[bool]:
        sources, targets = (list(filter(requires_gradient, side)) for side in (tensors, results))
        with self._tape.stop_recording():
            gradients = self._tape.gradient(targets, sources) if sources and targets else []
        reached = {id(raw) for raw, gradient in zip(sources, gradients) if gradient is not None}
        return [id(raw) in reached for raw in tensors]

    def differentiate(self, tensors: list[Any], gradients: list[Any]) -> bool:
        given = list(map(self.tensor_like, tensors, gradients))
        backward, self._backward = self._backward, TapeBackward()
        self.gradients = backward.run(self._tape, self._inputs, tensors, given) if tensors else {}
        return any(item is not None for item in self.gradients.values())

    def reset_generators(self) -> None:
        super().reset_generators()
        tf.random.set_seed(0)
