"""Turns what the user calls a revision into a folder to import from. The only user of git."""

from shapeguard.sources.history import History, Node, Verdict
from shapeguard.sources.resolver import Sources, Span
from shapeguard.sources.revision import RETURNN, Revision

__all__ = ["RETURNN", "History", "Node", "Revision", "Sources", "Span", "Verdict"]
