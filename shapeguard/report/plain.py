"""Helpers for plain text: escaping, joining, counting, shortening and tables."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence

EVERY_ITEM = sys.maxsize >> 4


def printable(text: str) -> str:
    """Escape control characters and line breaks, so that none in a user's text reaches the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def most_items(verbose: bool) -> int:
    return EVERY_ITEM if verbose else 5


def listing(items: Sequence[str], most: int, separator: str = ", ") -> str:
    return separator.join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def join(*blocks: Iterable[str]) -> str:
    """Join blocks of lines, with an empty line between those that are not empty."""
    return without_commands("\n\n".join(filter(None, ("\n".join(map(printable, block)) for block in blocks))))


def without_commands(text: str) -> str:
    """Escape what GitHub's runner would obey in a log."""
    return re.sub(r"(?m)^([ \t]*:):", r"\1\\:", text).replace("##[", "##\\[")


def cut(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most} more, which -v lists"]


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
