"""Reachability in a graph of layers or of changes."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


def reached_from(roots: Iterable[T], successors: Mapping[T, Iterable[T]]) -> dict[T, T]:
    """Return every node that the roots lead to, including themselves, each with the first root that does."""
    reached: dict[T, T] = {}
    for root in roots:
        pending = [root]
        while pending:
            node = pending.pop()
            if node not in reached:
                reached[node] = root
                pending += successors.get(node, ())
    return reached
