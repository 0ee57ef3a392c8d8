"""Drives a PyTorch engine of RETURNN or MiniReturnn without its datasets, files and devices, and stops it midway."""

from __future__ import annotations

import contextlib
import os
import sys
import types
from typing import Any, Callable, Iterator
from unittest import mock

import torch

from ... import failure, standins
from ...frameworks.torch.checkpoints import Checkpoint

# The engine does not see the settings that name files, datasets, devices or tools for debugging.
_CHECKPOINTS = "load", "import_model_train_epoch1", "preload_from_files"
_FILES = "model", "load_epoch", "start_epoch", "start_batch", "learning_rate_file", "eval_datasets", "dry_run"
_DEVICES = "torch_distributed", "use_horovod", "torch_cuda_graph"
_TOOLS = "torch_profile", "use_tensorboard", "use_hot_reloading", "debug_shell_before_train_loop"
_HIDDEN = *_CHECKPOINTS, *_FILES, *_DEVICES, *_TOOLS
_GIVEN = {"device": "cpu", "stop_on_nonfinite_train_score": False, "allow_random_model_init": True}


class Stop(BaseException):
    """Leaves the engine, past its handlers for exceptions. It may carry an exception of the step."""


def stop(*args: Any, **options: Any) -> None:
    raise Stop


def in_engine(function: Callable[[], Any]) -> BaseException | None:
    """Call the engine, and return its exception. One from the config's functions or from our own is raised."""
    try:
        with failure.config_code():
            function()
    except failure.ConfigFailure as failed:
        return failed.error
    except Stop as stopped:
        if stopped.args:
            raise stopped.args[0] from stopped.args[0].__cause__
    return None


def engine_config(own: Any, checkpoint: Checkpoint | None, **functions: Callable[..., Any]) -> Any:
    """Return a copy of the config for the engine alone. The config's own code goes on seeing all settings."""
    # `copy.copy` would pickle the settings, and so make new dims.
    config = type(own)()
    for copied, settings in ((config.dict, own.dict), (config.typed_dict, own.typed_dict)):
        copied.update({key: value for key, value in settings.items() if key not in (*_HIDDEN, *_GIVEN)})
    config.typed_dict.update(_GIVEN, **{name: _past_the_engine(item) for name, item in functions.items()})
    preloads = own.opt_typed_value("preload_from_files") or {}
    if checkpoint:
        at_hand = {key: item for key, item in preloads.items() if _is_at_hand(item.get("filename"))}
        config.typed_dict.update(load=checkpoint.path, preload_from_files=at_hand)
    if at_hand != preloads if checkpoint else any(map(own.opt_typed_value, _CHECKPOINTS)):
        standins.used.add("checkpoints")
    return config


def _is_at_hand(filename: Any) -> bool:
    return filename is None or os.path.exists(filename)


def _past_the_engine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that the engine calls, so that its exceptions are not taken for the engine's."""

    def wrapped(**arguments: Any) -> Any:
        try:
            return function(**arguments)
        except Exception as error:
            raise Stop(error) from None

    return wrapped


@contextlib.contextmanager
def starting(module: Any, checkpoint: Checkpoint | None) -> Iterator[None]:
    """Let the engine in `module` start without a helper process or an optimizer, and read no file but `checkpoint`."""
    # Through that process it would tell its data loaders the epoch.
    manager = types.SimpleNamespace(Value=lambda kind, value: types.SimpleNamespace(value=value))
    watchdog = sys.modules.get("returnn.util.multi_proc_manager_with_watchdog")
    managers = [(torch.multiprocessing, "Manager"), *([(watchdog, "create_manager")] if watchdog else [])]
    # The optimizer is made later and only if it is needed, since it imports PyTorch's compiler.
    idle = types.SimpleNamespace(param_groups=[], zero_grad=lambda **options: None, step=stop)

    def create_optimizer(updater: Any) -> None:
        updater.optimizer, updater.step = idle, stop

    with contextlib.ExitStack() as patches:
        for owner, name in managers:
            patches.enter_context(mock.patch.object(owner, name, lambda *args, **options: manager))
        patches.enter_context(mock.patch.object(module.Updater, "create_optimizer", create_optimizer))
        patches.enter_context(mock.patch.object(module.Engine, "_load_optimizer", mock.Mock(), create=True))
        # A collection takes long, and would free nothing but a checkpoint.
        patches.enter_context(mock.patch("gc.collect", int))
        patches.enter_context(checkpoint.served() if checkpoint else contextlib.nullcontext())
        yield


def saved_by(save_model: Callable[[], None]) -> dict[str, Any] | BaseException:
    """Return the tensors that the engine's method would write, or its exception."""
    saved: dict[str, Any] = {}

    def save(content: Any, *args: Any, **options: Any) -> None:
        saved.update(content.get("model", content))
        raise Stop

    with mock.patch.object(torch, "save", save):
        return in_engine(save_model) or saved
