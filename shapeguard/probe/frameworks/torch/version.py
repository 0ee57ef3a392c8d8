"""Refuses a PyTorch that lacks what the observer relies on."""

from __future__ import annotations

import torch

from ...failure import ProbeError


def require(least: tuple[int, int], purpose: str) -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < least:
        raise ProbeError(f"{purpose} needs PyTorch {least[0]}.{least[1]} or newer, and this is {torch.__version__}")
