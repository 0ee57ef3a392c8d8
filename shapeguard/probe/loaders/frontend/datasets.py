"""Finds out the inputs of a config for MiniReturnn, which needs no `extern_data`, from the options of its dataset."""

from __future__ import annotations

from typing import Any, Mapping

from ... import failure
from ...numerics.given import InputSpec
from ...protocol.snapshot import BATCH, Shape

_LABELS = InputSpec(Shape((BATCH, None)), "int32")
_AUDIO_DATASETS = "OggZipDataset", "LibriSpeechCorpus"
# The size of the features does not depend on these, which may name files.
_NOT_FOR_THE_SIZE = "norm_mean", "norm_std_dev", "pre_process", "post_process"


def input_specs(config: Any, trains: bool, given: Mapping[str, Any]) -> dict[str, InputSpec]:
    """Return the inputs by `extern_data`, or else by the dataset, or else by the `given` arrays."""
    names = ("train", "dev") if trains else ("forward", "train")
    dataset = next(filter(None, map(config.typed_value, names)), None)
    if extern := config.typed_value("extern_data"):
        specs = {key: _of_extern_data(options) for key, options in extern.items()}
    else:
        try:
            with failure.config_code():
                specs = _of_dataset(dataset) if dataset else {}
        except failure.ConfigFailure as failed:
            if not given:
                raise _unknown(f"its dataset cannot be read ({failure.summary(failed.error)})") from None
            specs = {}
    specs = specs or {
        key: _of_array(array) for key, array in given.items() if ":" not in key and not key.endswith("_seq_lens")
    }
    if not specs:
        raise _unknown("it has no dataset")
    return {key: spec._replace(is_needed=trains or "float" in spec.dtype) for key, spec in specs.items()}


def _unknown(reason: str) -> failure.ProbeError:
    return failure.ProbeError(f"the config's inputs are unknown, as {reason}; give it extern_data, or give --inputs")


def _of_extern_data(options: Mapping[str, Any]) -> InputSpec:
    is_sparse, size = options.get("sparse", False), options.get("dim")
    shape = options.get("shape", (None,) if is_sparse else (None, size))
    dtype = options.get("dtype") or ("int32" if is_sparse else "float32")
    return InputSpec(Shape((BATCH, *shape)), dtype, size if is_sparse else None)


def _of_array(array: Any) -> InputSpec:
    return InputSpec(
        Shape((BATCH, None, *array.shape[2:])[: array.ndim]), "float32" if array.dtype.kind == "f" else str(array.dtype)
    )


def _of_dataset(options: Any) -> dict[str, InputSpec]:
    """Describe the usual datasets by their options, as their files are large or absent. Open any other."""
    from returnn.datasets import init_dataset
    from returnn.datasets.util.feature_extraction import ExtractAudioFeatures

    kind = options.get("class") if isinstance(options, dict) else None
    if kind == "MetaDataset":
        inner = {name: _of_dataset(options["datasets"][name]) for name, _ in options["data_map"].values()}
        return {key: inner[name][own] for key, (name, own) in options["data_map"].items() if own in inner[name]}
    if kind in _AUDIO_DATASETS:
        specs = {"classes": _LABELS} if options.get("targets") else {}
        if audio := options.get("audio"):
            features = ExtractAudioFeatures(**{key: audio[key] for key in audio if key not in _NOT_FOR_THE_SIZE})
            specs["data"] = InputSpec(Shape((BATCH, None, features.get_feature_dimension())), "float32")
        return specs
    if kind == "LmDataset":
        return dict.fromkeys(["data", *(["delayed"] if options.get("add_delayed_seq_data") else [])], _LABELS)
    dataset = init_dataset(options)
    dataset.init_seq_order(epoch=1)
    return {
        key: InputSpec(
            Shape((BATCH, None, *dataset.get_data_shape(key))),
            str(dataset.get_data_dtype(key)),
            dataset.get_data_dim(key) if dataset.is_data_sparse(key) else None,
        )
        for key in dataset.get_data_keys()
    }
