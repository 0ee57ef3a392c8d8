"""Cuts Python files into sections, so that only those which differ between two versions have to be parsed.

A section starts at a definition that follows an empty line: at the top level, or directly in a class there. One also
starts where such a class ends. So an indented section always belongs to the last class of the unindented one before it.
"""

import ast
import difflib
import functools
import re
import warnings
from typing import NamedTuple

from shapeguard.settings.guess import COMMENT_OR_STRING

_DEFINITION = "class ", "def ", "async def "
# Comments and strings are matched only to be stepped over. Each alternative starts with a plain character, which lets
# the search skip the text between them.
_TOKEN = re.compile(
    (
        rf"{COMMENT_OR_STRING}|\n\n(?P<indent>[ \t]*+)(?={'|'.join(_DEFINITION)}|@)"
        r"|\n(?<!\\\n)(?P<top>)(?=[^\s#)\]}])"
    ).encode(),
    re.DOTALL,
)
_CLASS = re.compile(rb"class .*:[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*+(?P<indent>[ \t]+)")


class Section(NamedTuple):
    text: bytes
    indent: bytes
    line: int


class Shift(NamedTuple):
    """Lines that two versions of a file have in common."""

    old: int
    new: int
    length: int


@functools.lru_cache(maxsize=32)
def sections(source: bytes) -> list[Section]:
    # The first line then follows a line break, as all others do.
    text, cuts = b"\n" + source.replace(b"\r\n", b"\n").replace(b"\r", b"\n"), [(1, b"")]
    member_indent = None
    for match in (match for match in _TOKEN.finditer(text) if match.lastgroup):
        indent = match["indent"]
        is_top = indent == b"" or match["top"] is not None
        if is_top:
            member_indent = header["indent"] if (header := _CLASS.match(text, match.end())) else None
        if is_top and cuts[-1][1]:
            cuts.append((match.end(), b""))
        elif indent is not None and indent in (b"", member_indent):
            start = match.end() - len(indent)
            last = [text.rfind(b"\n" + indent + word.encode(), cuts[-1][0] - 1, start) for word in ("@", *_DEFINITION)]
            # A decorator stays with its definition.
            if last[0] <= max(last[1:]):
                cuts.append((start, indent))
    found, line = [], 1
    for (start, indent), (end, _) in zip(cuts, [*cuts[1:], (len(text), b"")], strict=True):
        found.append(Section(text[start:end], indent, line))
        line += text.count(b"\n", start, end)
    return found


def without_shared(old: bytes, new: bytes) -> tuple[bytes, bytes, list[Shift]]:
    """Return both versions with empty lines in the place of the sections that they share, and where those lie.

    A numbered `del` stands for each stretch of them, so that a statement which moves past one still shows as an edit.
    The first section stays, and so does the head of a class that is edited.
    """
    sides = sections(old), sections(new)
    texts, shifts = [[section.text for section in side] for side in sides], list[Shift]()
    for *starts, size in difflib.SequenceMatcher(None, texts[0], texts[1], autojunk=False).get_matching_blocks():
        following = (side[start + size : start + size + 1] for side, start in zip(sides, starts, strict=True))
        heads = [offset for offset in range(size) if not sides[0][starts[0] + offset].indent]
        kept = {*heads[-1:]} if any(section.indent for side in following for section in side) else set()
        kept |= {0} if 0 in starts else set()
        for offset in sorted(set(range(size)) - kept):
            one, other = (side[start + offset] for side, start in zip(sides, starts, strict=True))
            breaks, is_first = one.text.count(b"\n"), not offset or offset - 1 in kept
            stand_in = one.indent + b"del shared_%d" % one.line if is_first else b""
            texts[0][starts[0] + offset] = texts[1][starts[1] + offset] = stand_in + b"\n" * breaks
            length = breaks + (not one.text.endswith(b"\n"))
            shifts.append(Shift(one.line, other.line, length) if is_first else _longer(shifts.pop(), length))
    return b"".join(texts[0]), b"".join(texts[1]), shifts


def _longer(shift: Shift, by: int) -> Shift:
    return shift._replace(length=shift.length + by)


def parsed(source: bytes, python: tuple[int, int] | None = None) -> ast.Module | None:
    """Return the tree of a source, or None if that version of Python would refuse it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, feature_version=python)
    except (SyntaxError, ValueError, RecursionError):
        return None
