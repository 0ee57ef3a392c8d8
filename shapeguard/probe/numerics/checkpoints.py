"""What the user's checkpoints have in common for all frameworks: their epoch, and the keys that do not fit."""

from __future__ import annotations

import os
import re
from typing import Iterable, Mapping, Sequence

from ..failure import Misfit

NO_INITIAL_VALUES = "the initial values (the checkpoint takes their place)"
_MOST_KEYS = 3


def epoch_in_name(path: str) -> int | None:
    """Return the epoch of a file such as `epoch.040.pt`. As in RETURNN, a link has that of its target."""
    matches = (re.search(r"\.(\d+)\.\w+$", name) for name in (os.path.realpath(path), path))
    return next((int(match[1]) for match in matches if match), 0) or None


def check(held: Mapping[str, Sequence[int]], wanted: Mapping[str, Sequence[int]]) -> None:
    """Raise unless a checkpoint that has `held` these shapes has each of the `wanted` ones."""
    reshaped = [key for key in wanted if key in held and list(held[key]) != list(wanted[key])]
    shapes = [f"{key} as {list(held[key])} where the model has {list(wanted[key])}" for key in reshaped]
    missing = [key for key in wanted if key not in held]
    reasons = [f"{verb} {_listed(keys)}" for verb, keys in (("has", shapes), ("lacks", missing)) if keys]
    if reasons:
        raise Misfit(f"the checkpoint {', and '.join(reasons)}")


def spare_keys(keys: Iterable[str]) -> list[str]:
    """Return a phrase for `Build.not_exercised`, if there are keys that the model does not read."""
    listed = sorted(keys)
    return [f"the checkpoint's keys that the model lacks: {_listed(listed)}"] if listed else []


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_MOST_KEYS]) + (f" and {len(items) - _MOST_KEYS} more" if items[_MOST_KEYS:] else "")
