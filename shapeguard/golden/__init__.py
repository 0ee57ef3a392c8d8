"""Goldens on disk. docs/goldens.md describes the format."""

from shapeguard.golden.folder import Goldens, Origin, Slot

__all__ = ["Goldens", "Origin", "Slot"]
