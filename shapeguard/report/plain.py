"""Lines of plain text, in which users' text stays text."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence


def printable(text: str) -> str:
    """Users' text stays text: no escape code or line break in it reaches the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def most_items(verbose: bool) -> int:
    return sys.maxsize >> 4 if verbose else 5


def join(*blocks: Iterable[str]) -> str:
    joined = "\n\n".join(filter(None, ("\n".join(map(printable, block)) for block in blocks)))
    # GitHub's runner would obey these in a log.
    return re.sub(r"(?m)^( *:):", r"\1\\:", joined).replace("##[", "##\\[")


def cut(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most} more, which -v lists"]


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
