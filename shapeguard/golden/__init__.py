"""Goldens on disk. docs/goldens.md describes the format."""

from shapeguard.golden.folder import MANIFEST, Goldens, Origin, Slot

__all__ = ["MANIFEST", "Goldens", "Origin", "Slot"]
