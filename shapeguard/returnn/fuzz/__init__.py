"""Generates small networks that are likely to build."""

from shapeguard.returnn.fuzz.networks import CLASSES, Network, generate

__all__ = ["CLASSES", "Network", "generate"]
