"""Makes the model, and runs its step on seeded inputs: once, once more with other sizes, and for the values."""

from __future__ import annotations

import inspect
import random
from types import FrameType
from typing import Any, Sequence

import numpy
import torch

from ... import failure
from ...frameworks.torch import layers
from ...frameworks.torch.calls import Names, Recorder, Seen, arguments_of
from ...frameworks.torch.model import ROOT, Model, frontend
from ...numerics import fingerprint, seeded
from ..returnn import eras
from ..returnn.config import LoadedConfig
from . import laws

# Past the warm-up of any schedule.
_STEP = 1_000_000


class Session:
    def __init__(self, loaded: LoadedConfig, step: Any, job: dict[str, Any]) -> None:
        self._loaded, self._step, self._job = loaded, step, job
        self._trains = job["mode"] == "train"
        self._epoch = job["epoch"] or loaded.config.int("num_epochs", 0) or 1
        self._names = Names()
        self._model: Model | None = None
        self._passes: list[Recorder] = []
        self._trials: list[dict[str, Any]] = []

    def module_of(self, frame: FrameType) -> str | None:
        path = self._model.paths.get(id(arguments_of(frame)[0][0])) if self._model else None
        return path if path != "" else ROOT

    def run(self) -> None:
        self._extern = self._templates("extern_data")
        if not self._extern.data:
            raise failure.Explained("the config defines no extern_data")
        self._loaded.check_sizes(self._extern)
        _reseed()
        get_model = self._loaded.config.typed_value("get_model")
        takes_all = any(item.kind == item.VAR_KEYWORD for item in inspect.signature(get_model).parameters.values())
        device = {"device": "cpu"} if takes_all else eras.accepted(get_model, device="cpu")
        self._root = get_model(epoch=self._epoch, step=_STEP, **device)
        if not isinstance(self._root, (torch.nn.Module, frontend().Module)):
            raise failure.Explained(f"get_model returned {type(self._root).__name__}, and no module")
        self._model = Model(self._root)
        self._model.seed()
        values = self._job["values"] and self._job["task"] != "laws"
        self._passes.append(self._pass(seeded.FRAMES, self._trains, values))
        self._layout = layers.Layout(self._passes[0])
        if self._job["task"] == "laws":
            self._trials = laws.try_all(self._passes[0], self._job["values"])
        if values and self._trains:
            self._passes.append(self._pass(seeded.FRAMES, False, values))
        # Fewer and longer sequences, so that no axis but the batch's can go from the one count to the other.
        longest = max(seeded.FRAMES)
        self._resized = self._pass((2 * longest + 7, longest + 6), self._trains, False)

    def describe(self) -> dict[str, Any]:
        assert self._model
        for recorder in (*self._passes, self._resized):
            if recorder.fault:
                raise recorder.fault
        records = self._layout.records(self._resized, self._model)
        if self._job["values"] and self._job["task"] != "laws":
            layers.add_values(records, self._passes, self._model)
        return {"snapshot": {"layers": records}, "signatures": layers.signatures(records), "trials": self._trials}

    def _templates(self, key: str) -> Any:
        from returnn.tensor import TensorDict

        templates = TensorDict()
        templates.update(self._loaded.config.typed_value(key) or {}, auto_convert=True)
        return templates

    def _pass(self, frames: Sequence[int], train_flag: bool, values: bool) -> Recorder:
        assert self._model
        rf = frontend()
        outputs = self._templates("model_outputs")
        for template in (*self._extern.data.values(), *outputs.data.values()):
            for dim in template.dims:
                eras.reset_sizes(dim)
        inputs = _inputs(self._extern, frames)
        start = rf.init_train_step_run_ctx if self._trains else rf.init_forward_step_run_ctx
        expected = outputs if outputs.data else None
        start(**eras.accepted(start, train_flag=train_flag, step=_STEP, epoch=self._epoch, expected_outputs=expected))
        self._model.set_training(train_flag)
        _reseed()
        recorder = Recorder(self._model, self._names, "train_step" if self._trains else "forward_step", values=values)
        for key in sorted(self._extern.data):
            if inputs[key].dtype != "string":
                recorder.note(f"data:{key}", Seen("extern_data"), inputs[key])
        with torch.set_grad_enabled(train_flag):
            recorder.watch(self._step, model=self._root, extern_data=inputs)
        context = rf.get_run_ctx()
        marked = {f"output:{name}": item for name, item in context.outputs.data.items()}
        marked.update({f"loss:{name}": item.loss for name, item in context.losses.items()})
        for name, tensor in sorted(marked.items()):
            recorder.note(name, Seen(name.partition(":")[0]), tensor)
        for seen in recorder.seen.values():
            for taken in seen.steps:
                taken.read_lengths()
        return recorder


def _reseed() -> None:
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)


def _inputs(templates: Any, frames: Sequence[int]) -> Any:
    from returnn.tensor import Tensor, TensorDict, batch_dim

    def give(dim: Any, sizes: Any, along: list[Any]) -> None:
        if dim.dyn_size_ext is None:
            dim.dyn_size_ext = Tensor(dim.name or "size", dims=along, dtype="int32")
        sizes = sizes if dim.dyn_size_ext.dims else numpy.max(sizes)
        dim.dyn_size_ext.raw_tensor = torch.tensor(sizes, dtype=getattr(torch, dim.dyn_size_ext.dtype))

    def is_audio(key: str) -> bool:
        data = templates.data[key]
        return seeded.is_audio(data.dtype, [dim.dimension for dim in data.dims if dim.dimension is not None])

    inputs, batch = TensorDict(), batch_dim
    for key in sorted(templates.data, key=lambda key: (not is_audio(key), key)):
        data = inputs.data[key] = templates.data[key].copy_template()
        batch = next((dim for dim in data.dims if dim.is_batch_dim()), batch)
        for dim in (batch, batch_dim):
            give(dim, len(frames), [])
        dynamic = [axis for axis, dim in enumerate(data.dims) if dim.dimension is None and not dim.is_batch_dim()]
        lengths = {}
        for axis in dynamic:
            dim = data.dims[axis]
            if dim.dyn_size_ext is None or dim.dyn_size_ext.raw_tensor is None:
                further = numpy.array(seeded.FURTHER[: len(frames)]) + len(seeded.FRAMES) - len(frames)
                factor = seeded.SAMPLES_A_FRAME if is_audio(key) and len(dynamic) == 1 else 1
                give(dim, numpy.array(frames) * factor if axis == dynamic[0] else further, [batch])
            if batch in data.dims and dim.dyn_size_ext.dims:
                lengths[axis] = fingerprint.along(
                    dim.dyn_size_ext.raw_tensor.numpy(), data.dims.index(batch), len(data.dims)
                )
        shape = [dim.dimension or int(dim.dyn_size_ext.raw_tensor.max()) for dim in data.dims]
        array = seeded.data(f"data:{key}", shape, data.dtype, data.dim if data.sparse else None, lengths)
        data.raw_tensor = (
            array.astype(str) if data.dtype == "string" else torch.tensor(array, dtype=getattr(torch, data.dtype))
        )
    if "seq_tag" not in inputs.data:
        tags = inputs.data["seq_tag"] = Tensor("seq_tag", dims=[batch], dtype="string")
        # Until mid 2023 the public setter rejects strings.
        tags._raw_tensor = numpy.array([f"seq-{index}" for index in range(len(frames))])
    return inputs
