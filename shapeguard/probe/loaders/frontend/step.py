"""Imitates RETURNN's PyTorch engine: it makes the model, fills the extern data, and calls the config's step."""

from __future__ import annotations

import inspect
from typing import Any, Sequence

import numpy
import returnn.frontend as rf
import torch
from returnn.tensor import Tensor

from ... import failure
from ...numerics import fingerprint, seeded
from ..returnn import eras
from ..returnn.config import LoadedConfig

# A global step past the warm-up of any schedule.
_STEP = 1_000_000


class EngineStep:
    """The `Step` that the PyTorch observer runs."""

    def __init__(self, loaded: LoadedConfig, name: str, epoch: int | None) -> None:
        self.name, self.trains = name, name == "train_step"
        self._config = loaded.config
        self._epoch = epoch or loaded.config.int("num_epochs", 0) or 1
        self._extern = self._templates("extern_data")
        if not self._extern.data:
            raise failure.ProbeError("the config defines no extern_data")
        loaded.check_sizes(self._extern)

    def make_model(self) -> Any:
        get_model = self._config.typed_value("get_model")
        takes_all = any(item.kind == item.VAR_KEYWORD for item in inspect.signature(get_model).parameters.values())
        device = {"device": "cpu"} if takes_all else eras.accepted(get_model, device="cpu")
        model = get_model(epoch=self._epoch, step=_STEP, **device)
        if not isinstance(model, (torch.nn.Module, rf.Module)):
            raise failure.ProbeError(f"get_model returned {type(model).__name__} instead of a module")
        return model

    def make_batch(self, frames: Sequence[int], train_flag: bool) -> dict[str, Any]:
        with failure.config_code():
            outputs = self._templates("model_outputs")
            for template in (*self._extern.data.values(), *outputs.data.values()):
                for dim in template.dims:
                    eras.reset_sizes(dim)
            self._inputs, lengths = _sized_inputs(self._extern, frames)
        arrays = {key: _seeded_array(key, self._inputs[key], lengths[key]) for key in lengths}
        with failure.config_code():
            for key, array in arrays.items():
                data, dtype = self._inputs[key], self._inputs[key].dtype
                is_text = dtype == "string"
                data.raw_tensor = array.astype(str) if is_text else torch.tensor(array, dtype=getattr(torch, dtype))
            start = rf.init_train_step_run_ctx if self.trains else rf.init_forward_step_run_ctx
            options = {"step": _STEP, "epoch": self._epoch, "expected_outputs": outputs if outputs.data else None}
            start(**eras.accepted(start, train_flag=train_flag, **options))
        return {key: self._inputs[key] for key in sorted(self._extern.data) if self._inputs[key].dtype != "string"}

    def run(self, model: Any) -> dict[str, Any]:
        self._config.typed_value(self.name)(model=model, extern_data=self._inputs)
        context = rf.get_run_ctx()
        outputs = {f"output:{name}": item for name, item in context.outputs.data.items()}
        return {**outputs, **{f"loss:{name}": item.loss for name, item in context.losses.items()}}

    def _templates(self, key: str) -> Any:
        from returnn.tensor import TensorDict

        templates = TensorDict()
        templates.update(self._config.typed_value(key) or {}, auto_convert=True)
        return templates


def _seeded_array(key: str, data: Any, lengths: dict[int, Any]) -> Any:
    shape = [dim.dimension or int(dim.dyn_size_ext.raw_tensor.max()) for dim in data.dims]
    return seeded.data(f"data:{key}", shape, data.dtype, data.dim if data.sparse else None, lengths)


def _sized_inputs(templates: Any, frames: Sequence[int]) -> tuple[Any, dict[str, dict[int, Any]]]:
    """Return the extern data without values but with their dims' sizes, and the sequence lengths of each."""
    from returnn.tensor import TensorDict, batch_dim

    def set_sizes(dim: Any, sizes: Any, along: list[Any]) -> None:
        if dim.dyn_size_ext is None:
            dim.dyn_size_ext = Tensor(dim.name or "size", dims=along, dtype="int32")
        sizes = sizes if dim.dyn_size_ext.dims else numpy.max(sizes)
        dim.dyn_size_ext.raw_tensor = torch.tensor(sizes, dtype=getattr(torch, dim.dyn_size_ext.dtype))

    def is_audio(key: str) -> bool:
        data = templates.data[key]
        return seeded.is_audio(data.dtype, [dim.dimension for dim in data.dims if dim.dimension is not None])

    inputs, batch = TensorDict(), batch_dim
    lengths: dict[str, dict[int, Any]] = {key: {} for key in templates.data}
    for key in sorted(templates.data, key=lambda key: (not is_audio(key), key)):
        data = inputs.data[key] = templates.data[key].copy_template()
        batch = next((dim for dim in data.dims if dim.is_batch_dim()), batch)
        for dim in (batch, batch_dim):
            set_sizes(dim, len(frames), [])
        dynamic = [axis for axis, dim in enumerate(data.dims) if dim.dimension is None and not dim.is_batch_dim()]
        if any((dim.dimension or 0) < 0 for dim in (*data.dims, data.sparse_dim) if dim is not None):
            raise failure.ProbeError(f"extern data {key!r} has a negative size")
        for axis, wanted in zip(dynamic, seeded.sequence_lengths(frames, len(dynamic), is_audio(key))):
            dim = data.dims[axis]
            if dim.dyn_size_ext is None or dim.dyn_size_ext.raw_tensor is None:
                set_sizes(dim, wanted, [batch])
            if batch in data.dims and dim.dyn_size_ext.dims:
                sizes = dim.dyn_size_ext.raw_tensor.numpy()
                lengths[key][axis] = fingerprint.along(sizes, data.dims.index(batch), len(data.dims))
    if "seq_tag" not in inputs.data:
        tags = inputs.data["seq_tag"] = Tensor("seq_tag", dims=[batch], dtype="string")
        # Until mid 2023 the public setter rejects strings.
        tags._raw_tensor = numpy.array([f"seq-{index}" for index in range(len(frames))])
    return inputs, lengths
