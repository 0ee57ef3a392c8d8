"""Loads the user's checkpoint into a network as RETURNN's engine does, and keeps the config from loading others."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Iterator, NamedTuple
from unittest import mock

from ... import failure
from ...numerics import checkpoints
from ...standins import used
from ..returnn import eras

_SUFFIX = ".index"
_PRELOAD_OPTIONS = "ignore_missing", "ignore_params", "ignore_params_prefixes", "var_name_mapping"
_usual: dict[str, Any] = {}


class Loaded(NamedTuple):
    values: dict[str, Any]
    """By the names of the variables."""
    step: int | None
    not_exercised: list[str]


def skip_those_of_the_config() -> None:
    """Load no checkpoints or weight files. They only give variables their initial values."""
    from returnn.tf.network import CustomCheckpointLoader

    def skip(*args: Any, **options: Any) -> None:
        used.add("checkpoints")

    for name in ("__init__", "set_as_custom_init"):
        _usual[name] = getattr(CustomCheckpointLoader, name)
        setattr(CustomCheckpointLoader, name, skip)


def load(network: Any, config: Any, index_file: str, trains: bool) -> Loaded:
    """Return the values that the variables get. They are loaded in a session of their own."""
    import tensorflow as tf

    from ...frameworks.tensorflow import graph

    path = index_file[: -len(_SUFFIX)]
    try:
        held = tf.compat.v1.train.NewCheckpointReader(path).get_variable_to_shape_map()
    except (tf.errors.OpError, RuntimeError, ValueError):
        held = None
    if not index_file.endswith(_SUFFIX) or held is None:
        raise failure.Misfit("the checkpoint is damaged, or is none of TensorFlow")
    variables = {item.op.name: item for item in tf.compat.v1.global_variables()}
    saved = [item for item in network.get_saveable_params_list() if isinstance(item, tf.Variable)]
    wanted = {item.op.name: item.shape.as_list() for item in saved if item.shape.is_fully_defined()}
    with graph.session() as session, _real_loader():
        try:
            with failure.config_code():
                _preload(network, config, session, trains)
                network.load_params_from_file(path, session=session)
        except failure.ConfigFailure as failed:
            checkpoints.check(held, wanted)
            reason = "its data are missing or damaged" if isinstance(failed.error, tf.errors.OpError) else None
            raise failure.Misfit(f"the checkpoint does not load: {reason or failure.summary(failed.error)}") from None
        is_loaded = session.run({name: tf.compat.v1.is_variable_initialized(item) for name, item in variables.items()})
        values = session.run({name: item for name, item in variables.items() if is_loaded[name]})
    # TensorFlow may restore a tensor of any shape.
    checkpoints.check(
        {name: item.shape for name, item in values.items()}, {n: wanted[n] for n in wanted if n in values}
    )
    step = values.pop("global_step", None)
    spare = checkpoints.spare_keys(held.keys() - variables.keys() - {"global_step"})
    return Loaded(values, None if step is None else int(step), [checkpoints.NO_INITIAL_VALUES, *spare])


@contextlib.contextmanager
def _real_loader() -> Iterator[None]:
    from returnn.tf.network import CustomCheckpointLoader

    with mock.patch.multiple(CustomCheckpointLoader, **_usual):
        yield


def _preload(network: Any, config: Any, session: Any, trains: bool) -> None:
    """Load the further files that the engine loads for recognition, as far as they are there."""
    from returnn.tf.network import CustomCheckpointLoader

    for _, given in sorted((config.typed_value("preload_from_files") or {}).items()):
        name = str(given["filename"])
        if not (trains or given.get("init_for_train")) and any(os.path.exists(name + end) for end in ("", _SUFFIX)):
            options = {key: given[key] for key in (*_PRELOAD_OPTIONS, "custom_missing_load_func") if key in given}
            loader = CustomCheckpointLoader(
                filename=name,
                saveable_params=network.get_params_list(),
                load_if_prefix=given.get("prefix", ""),
                **eras.accepted(CustomCheckpointLoader.__init__, **options),
            )
            loader.set_as_custom_init()
            loader.load_now(session=session)
