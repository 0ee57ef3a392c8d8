"""Shortens an error's message for a line, so that its reason stays. What makes messages long is mostly their reprs."""

import re

_LONGEST = 240
_SHORTEST_REPR = 30
_PAIRS = {">": "<", ")": "(", "]": "[", "}": "{"}
_BRACKETS = re.compile(r"<(?=[A-Za-z_])|(?<![-=])>|[][(){}]")
# The start of a repr, up to the name of its object.
_NAMED = re.compile(r""".[^'"]{0,32}(['"])[^'"]{0,60}\1(: '[^']{0,40}')?|<[\w.]+|.""", re.DOTALL)


def brief(message: str, whole: bool = False) -> str:
    """Cut the longest reprs down to their names. If that is not enough, leave out the middle."""
    if whole or len(message) <= _LONGEST:
        return message
    excess, cuts = len(message) - _LONGEST, []
    for start, end in sorted(_reprs(message), key=lambda span: span[0] - span[1]):
        named = _NAMED.match(message, start, end - 1)
        assert named
        if excess > 0 and end - named.end() > _SHORTEST_REPR:
            dots = " ..." if len(named[0]) > 1 else "..."
            cuts.append((named.end(), end - 1, dots))
            excess -= end - 1 - named.end() - len(dots)
    for start, end, dots in sorted(cuts, reverse=True):
        message = message[:start] + dots + message[end:]
    # A message that is only a little too long would gain nothing.
    if len(message) <= _LONGEST * 3 // 2:
        return message
    return f"{message[:_LONGEST].rsplit(' ', 1)[0]} ... {message[-_LONGEST // 2 :].split(' ', 1)[-1]}"


def _reprs(message: str) -> list[tuple[int, int]]:
    """Return the spans of the outermost brackets, other than the parentheses of prose."""
    opened: list[int] = []
    spans: list[tuple[int, int]] = []
    for match in _BRACKETS.finditer(message):
        if match[0] not in _PAIRS:
            opened.append(match.start())
            continue
        # A `<` that is never closed was a comparison.
        while match[0] != ">" and opened and message[opened[-1]] == "<":
            opened.pop()
        if opened and message[opened[-1]] == _PAIRS[match[0]]:
            start = opened.pop()
            if match[0] != ")" or message[start - 1 : start].isalnum():
                while spans and spans[-1][0] > start:
                    spans.pop()
                spans.append((start, match.end()))
    return spans
