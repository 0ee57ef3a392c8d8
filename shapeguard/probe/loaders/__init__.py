"""Which backend builds a config. The text gives a guess, so that no other library is imported for it."""

from __future__ import annotations

import importlib
import re
from typing import Any

LIBRARIES = {"netdict": "tensorflow", "frontend": "torch"}
INSTALL = {"netdict": "tensorflow tf-keras dm-tree", "frontend": "torch dm-tree"}
STEPS = {"train": "train_step", "eval": "forward_step"}

_NET_DICT = re.compile(r"\b(network|get_network|hidden_size|use_tensorflow)\b")
_FRONTEND = re.compile(r"""^(?!\s*#).*(\bget_model\b|\bbackend["']?\s*[=:]\s*["']torch)""", re.MULTILINE)


class Elsewhere(Exception):
    """The guess was wrong: the config belongs to the backend that this names."""


def module(name: str) -> Any:
    """It has `import_library()`, `import_returnn()`, `MODULES` and a class `Case`."""
    return importlib.import_module(f"{__package__}.{name}")


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def guess(path: str, overrides: dict[str, str], available: list[str]) -> str:
    """A file that shows neither may import its model, as the frontend's users do. `available` are backends."""
    text = _text(path)
    if _FRONTEND.search(text):
        return "frontend"
    imports_all = bool(re.search(r"^from \S+ import \*", text, re.MULTILINE)) and not _NET_DICT.search(text)
    wanted = "frontend" if imports_all or overrides.get("backend") == "torch" else "netdict"
    return wanted if wanted in available or _NET_DICT.search(text) else [*available, wanted][0]


def default_modes(path: str) -> dict[str, bool]:
    """Each with whether it exists for sure. Any other is passed over, if the config turns out not to have it."""
    text = _text(path)
    if _FRONTEND.search(text):
        named = [mode for mode, step in STEPS.items() if step in text]
        return dict.fromkeys([*named, *STEPS], False)
    if not _NET_DICT.search(text) and "import *" in text:
        return {"train": False, "search": False, "eval": False}
    return {"train": True, "search": False}
