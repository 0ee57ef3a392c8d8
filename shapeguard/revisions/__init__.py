"""Turns what the user calls a revision into a folder to import from. The only user of git."""

from shapeguard.core.revision import RETURNN, Revision
from shapeguard.revisions.history import History, Node, Verdict
from shapeguard.revisions.resolver import Sources, Span

__all__ = ["RETURNN", "History", "Node", "Revision", "Sources", "Span", "Verdict"]
