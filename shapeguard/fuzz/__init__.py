"""Generates small networks that are likely to build."""

from shapeguard.fuzz.networks import CLASSES, Network, generate

__all__ = ["CLASSES", "Network", "generate"]
