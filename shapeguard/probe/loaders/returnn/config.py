"""Loads a config through the revision's own loader, and picks its network."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, Iterator, Sequence

from ... import standins
from ...failure import ProbeError
from ...numerics import batches
from ...standins import paths
from . import cluster, eras, source

# An epoch past every stage of a `get_network` whose config does not say how long it trains.
_LATE_EPOCH = 100_000
_MOST_EPOCHS = 2000


class LoadedConfig:
    def __init__(self, path: str, task: str, overrides: Sequence[tuple[str, str]]) -> None:
        import returnn.config
        from returnn.util import basic

        # This is where RETURNN compiles a config.
        basic.compile = lambda *args, **options: paths.mapped(compile(*args, **options))
        # RETURNN reads with the locale's encoding, and takes a file that starts with a BOM for the line format.
        returnn.config.open = source.open_text
        self.config = returnn.config.Config()
        self.can_search = False
        self.keys_read: dict[str, Any] = {}
        """What was asked of the config since `watch_reads`, each with the default that was given."""
        self._path = path
        self._overrides = [("task", task), *overrides]
        self.is_loaded = self._has_sizes = False
        self._unset: list[str] = []

    def load(self) -> None:
        self._on_read(self._note_unset)
        eras.make_global(self.config)
        try:
            self._read()
        except (Exception, SystemExit) as error:
            if not cluster.assume_paths_exist():
                raise
            try:
                self._read()
            except (Exception, SystemExit):
                raise error from None
        self.is_loaded = True
        eras.set_behavior_version(self.config)

    def main_batch(self) -> batches.Batch:
        return batches.main(self.config.int("shapeguard_frames", 0))

    def has_network(self) -> bool:
        return any(self.config.has(key) for key in ("network", "get_network", "hidden_size"))

    def is_for_theano(self) -> bool:
        config = self.config
        return self.is_loaded and not (
            config.bool("use_tensorflow", False) or config.has("backend") or config.has("get_model")
        )

    def net_dict(self, epoch: int | None) -> dict[str, Any]:
        """Return the network of `epoch`, or the final one, chosen as RETURNN's engine does."""
        from returnn.config import network_json_from_config
        from returnn.pretrain import pretrain_from_config

        config = self.config
        if not self.has_network():
            raise ProbeError("the config defines neither network nor get_network")
        get_network = config.typed_value("get_network")
        pretrain = pretrain_from_config(config) if epoch or not get_network else None
        if pretrain and epoch and epoch <= pretrain.get_train_num_epochs():
            net_dict = pretrain.get_network_json_for_epoch(epoch)
        elif get_network:
            net_dict = get_network(epoch=epoch or config.int("num_epochs", 0) or _LATE_EPOCH)
        elif pretrain:
            net_dict = pretrain.get_final_network_json()
        else:
            net_dict = network_json_from_config(config)
        if not isinstance(net_dict, dict):
            raise ProbeError(f"get_network returned {type(net_dict).__name__} instead of a dict")
        config.update(net_dict.get("#config", {}))
        self.can_search = _has_choice(net_dict)
        return net_dict

    def stages(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each epoch with its network, as far as that can depend on the epoch."""
        from returnn.pretrain import pretrain_from_config

        pretrain, get_network = pretrain_from_config(self.config), self.config.typed_value("get_network")
        last = pretrain.get_train_num_epochs() if pretrain else 0
        yield from ((epoch, pretrain.get_network_json_for_epoch(epoch)) for epoch in range(1, last + 1))
        if get_network:
            epochs = range(last + 1, min(self.config.int("num_epochs", 0) or _MOST_EPOCHS, _MOST_EPOCHS) + 1)
            yield from ((epoch, get_network(epoch=epoch)) for epoch in epochs)
        elif pretrain:
            yield last + 1, pretrain.get_final_network_json()

    def watch_reads(self) -> None:
        self._on_read(self.keys_read.setdefault)

    def hint(self, error: BaseException) -> str | None:
        if isinstance(error, UnicodeDecodeError) and not self.is_loaded:
            return "save the file as UTF-8"
        if not self._path.endswith(".py") and any("=" in key + value[0] for key, value in self.config.dict.items()):
            return "RETURNN reads a config as Python only if it starts with #! or its name ends in .py"
        if self._unset and not self._has_sizes and not isinstance(error, ProbeError):
            return f"it asks for values that were not given: {self._flags()}"
        return None

    def check_sizes(self, extern_data: Any) -> None:
        """Refuse a size of 0, which means that a command-line value is missing. Some revisions would build with it."""
        for name, data in extern_data.data.items():
            if self._unset and 0 in (data.dim, *data.batch_shape):
                raise ProbeError(f"the size of extern data {name!r} is unknown; give it with {self._flags()}")
        self._has_sizes = True

    def _flags(self) -> str:
        """Return the `--set` flags for the unset keys that the extern data are made from, or else for all."""
        sizes = source.names_in(self._path, ("extern_data", "num_inputs", "num_outputs"))
        keys = [key for key in self._unset if key in sizes] or self._unset
        return " ".join(f"--set {key}=VALUE" for key in dict.fromkeys(keys))

    def _read(self) -> None:
        """Read the file. As on RETURNN's command line, the overrides apply before that and again after."""
        self.config.dict.clear()
        self.config.typed_dict.clear()
        self._override()
        self.config.load_file(self._path)
        self._override()

    def _override(self) -> None:
        for key, value in self._overrides:
            self.config.add_line(key, value)

    def _note_unset(self, key: str, default: Any) -> None:
        given = key in self.config.typed_dict or key in self.config.dict
        if not given and default is not False and default in (None, 0, "") and standins.is_users_code(sys._getframe(2)):
            self._unset.append(key)

    def _on_read(self, callback: Callable[[str, Any], object]) -> None:
        def watched(method: Any) -> Any:
            @functools.wraps(method)
            def read(config: Any, key: str, *args: Any, **options: Any) -> Any:
                callback(key, args[0] if args else options.get("default"))
                return method(config, key, *args, **options)

            return read

        cls = type(self.config)
        for name in ("value", "typed_value", "opt_typed_value", "int", "float", "bool", "bool_or_other", "list"):
            setattr(cls, name, watched(getattr(cls, name)))


def _has_choice(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return value.get("class") in ("choice", "decide") or any(map(_has_choice, value.values()))
