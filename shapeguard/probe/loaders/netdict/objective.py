"""Builds a net dict's losses, gradients and update with the revision's own network and updater."""

from __future__ import annotations

from types import FrameType
from typing import Any, Mapping, Sequence

import tensorflow as tf

from ... import failure
from ...frameworks.tensorflow import tf1_names
from ...frameworks.tensorflow.backward import Backward
from ...numerics import seeded
from ...protocol.snapshot import Measurement, NotRun
from .walk import Walk

_CORNER = 16

STEP = "(step)"
"""The name under which changes of the total loss and of the optimizer are reported."""


class Objective:
    """The losses of a network. What fails to build is in `failures`."""

    def __init__(self, network: Any, walk: Walk) -> None:
        self._network, self._walk = network, walk
        self.losses: dict[tuple[str, str], dict[str, Any]] = {}
        """By their layer and their subject: the tensors and settings of each loss, by name."""
        self.total: Any = None
        self.updater: Any = None
        self.updated: dict[str, Any] = {}
        """By the name of each trainable variable, the one that the updater works on."""
        self.own_variables: list[Any] = []
        self.failures: list[Measurement] = []

    def build_losses(self) -> None:
        try:
            with failure.config_code(_layer_of_loss):
                self._read_losses(self._network.get_objective())
        except failure.ConfigFailure as failed:
            self.losses, self.total = {}, None
            self._fail(self._layer_named(failed.layer or "") or STEP, "loss", failed.error)

    def build_update(self, config: Any, backward: Backward) -> None:
        tf1_names.restore_keras_optimizers()
        known = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)
        count = len(known)
        with failure.config_code():
            variables = self._network.get_trainable_params()
        # `extra_updates` finds variables by their names.
        self.updated = {item.op.name: item if config.has("extra_updates") else _shrunk(item) for item in variables}
        originals = {self.updated[item.op.name].op.name: item for item in variables}
        try:
            with failure.config_code(), backward.intercepting(originals):
                if variables:
                    from returnn.tf.updater import Updater

                    rate = config.float("learning_rate", 1.0)
                    updater = Updater(config=config, network=self._network, initial_learning_rate=rate)
                    updater.set_trainable_vars(list(self.updated.values()))
                    updater.get_optim_op()
                    self.updater = updater
        except failure.ConfigFailure as failed:
            if self._takes_gradients(backward, variables):
                self._fail(STEP, "update", failed.error)
        # The updater's variables are initialised with the update, so that a failure is told as the optimizer's.
        self.own_variables, known[count:] = known[count:], []

    def _takes_gradients(self, backward: Backward, variables: Sequence[Any]) -> bool:
        """Take the gradients, if the updater has failed before it did. Return whether a variable has one."""
        try:
            with failure.config_code():
                if not backward.of_variables:
                    backward.take(self.total, variables)
        except failure.ConfigFailure as failed:
            self._fail(STEP, "gradient", failed.error)
        return any(gradient is not None for gradient in backward.of_variables.values())

    def _read_losses(self, total: Any) -> None:
        for name, holder in sorted(self._network.losses_dict.items()):
            layer, value = self._layer_named(name) or STEP, holder.get_loss_value()
            numbers = {"sum": value, "errors": holder.get_error_value(), "norm factor": holder.get_norm_factor()}
            numbers.update(share=holder.get_loss_value_for_objective(), scale=holder.loss.scale)
            # A loss that only counts errors, or only counts in eval, may well be 0.
            is_error = holder.get_only_on_eval() or not holder.loss.scale
            numbers.update(as_error=bool(is_error), use_normalized_loss=holder.loss.use_normalized_loss)
            self.losses[layer, "" if layer == name else name] = _given(numbers)
        for name, layer in self._network.layers.items():
            if name in self._walk.layers and isinstance(constraints := layer.get_constraints_value(), tf.Tensor):
                self.losses[name, "constraints"] = {"share": constraints}
        if isinstance(total, tf.Tensor):
            self.total, self.losses[STEP, ""] = total, {"total": total}

    def _layer_named(self, name: str) -> str:
        """Return the layer of this name, or the nearest one around it."""
        while name and name not in self._walk.layers:
            name = name.rpartition("/")[0]
        return name

    def _fail(self, layer: str, kind: Any, error: BaseException) -> None:
        self.failures.append(Measurement(layer, kind, not_run=NotRun("fails", failure.summary(error))))


def _shrunk(variable: Any) -> Any:
    """Return a corner of a large variable, with the same options, so that the optimizer's slots take no memory."""
    shape = [min(size, _CORNER) for size in variable.shape.as_list()]
    if shape == variable.shape.as_list() or hasattr(variable, "returnn_custom_update"):
        return variable
    values = seeded.noise(seeded.generator(shape), shape) / 10
    corner = tf.compat.v1.Variable(values, name=f"corners/{variable.op.name}", dtype=variable.dtype.base_dtype)
    vars(corner).update({name: value for name, value in vars(variable).items() if name.startswith("RETURNN")})
    return corner


def _given(numbers: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in numbers.items() if value is not None}


def _layer_of_loss(frame: FrameType) -> str | None:
    holder = frame.f_locals.get("self")
    layer = getattr(holder, "_layer", None) if type(holder).__name__ == "LossHolder" else None
    return None if layer is None else str(layer.get_absolute_name())
