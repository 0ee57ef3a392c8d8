"""Takes the part of the inventory that all RETURNN configs have: their settings, and what goes by their version."""

from __future__ import annotations

import builtins
import sys
from types import FrameType
from typing import Any

from ...protocol.inventory import SITE_MARKER, Inventory, as_source
from . import eras
from .config import LoadedConfig


class MarkedClass(str):
    """The name of a layer's class, which remembers the place that wrote it through all copies of the layer."""

    site: int


def start() -> Inventory:
    """Return an inventory that fills from now on. Call this before the config is loaded."""
    from returnn.util import basic

    setattr(builtins, SITE_MARKER, _marked)
    versions = eras.behavior_versions()
    inventory = Inventory(newest_version=versions and versions[1])
    if versions:
        usual = basic.BehaviorVersion.get

        def get(cls: type) -> Any:
            found = settings_named_in(sys._getframe(1))
            inventory.version_settings += sorted(found.difference(inventory.version_settings))
            return usual()

        basic.BehaviorVersion.get = classmethod(get)
    return inventory


def add_settings(inventory: Inventory, loaded: LoadedConfig) -> None:
    config = loaded.config
    given = {**{key: ",".join(texts) for key, texts in config.dict.items()}, **config.typed_dict}
    inventory.settings = {
        key: as_source(...) if isinstance(value, (dict, list, tuple)) and value else as_source(value)
        for key, value in given.items()
    }
    inventory.settings_read.update({key: as_source(default) for key, default in loaded.keys_read.items()})


def _marked(value: Any, site: int) -> Any:
    if not isinstance(value, str):
        return value
    marked = MarkedClass(value)
    marked.site = site
    return marked


def settings_named_in(frame: FrameType) -> set[str]:
    """Return the keys in a function that reads the config. No hook would see its `key in config.typed_dict`."""
    if "get_global_config" not in frame.f_code.co_names:
        return set()
    texts = {item for item in frame.f_code.co_consts if isinstance(item, str) and item.isidentifier() and "_" in item}
    # A key such as f"rf_use_mask_{func_name}" ends in an argument.
    endings = [item for item in frame.f_locals.values() if isinstance(item, str)]
    return {text + ending for text in texts for ending in (endings if text.endswith("_") else [""])}
