"""The rules that say which values an option takes, and how its text on the command line is read."""

import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """The valid values of an option."""

    expected: str
    accepts: Callable[[Any], bool]
    parse: Callable[[Any], Any] = str
    """Converts the command line's text, or for a repeatable option its list of texts. It may raise ValueError."""
    repeatable: bool = False
    suggestions: Sequence[str] = ()
    """The words that a shell completes."""


def one_of(choices: Sequence[str]) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices, suggestions=choices)


def list_of(item: Rule) -> Rule:
    def accepts(value: Any) -> bool:
        return isinstance(value, Collection) and not isinstance(value, str) and all(map(item.accepts, value))

    return Rule(f"a list, each item of which is {item.expected}", accepts, list, True, item.suggestions)


def _number(expected: str, kind: type, parse: type, in_range: Callable[[Any], bool]) -> Rule:
    return Rule(
        expected, lambda value: isinstance(value, kind) and not isinstance(value, bool) and in_range(value), parse
    )


def _is_shard(value: Any) -> bool:
    return (
        isinstance(value, tuple | list) and len(value) == 2 and all(map(COUNT.accepts, value)) and value[0] <= value[1]
    )


TEXT = Rule("a text", lambda value: isinstance(value, str))
REVISION = TEXT._replace(suggestions=("HEAD", "installed", "pypi:latest", "worktree"))
PATH = Rule("a path", lambda value: isinstance(value, str | os.PathLike), lambda text: text or ".")
PATHS = Rule(
    "a path, or a list of paths",
    lambda value: PATH.accepts(value) or list_of(PATH).accepts(value),
    lambda texts: list(map(PATH.parse, texts)),
    repeatable=True,
)
SWITCH = Rule("true or false", lambda value: value in (True, False), bool)
INTEGER = _number("a whole number", numbers.Integral, int, lambda value: True)
NATURAL = _number("a whole number from 0 to 2,000,000,000", numbers.Integral, int, lambda value: 0 <= value <= 2e9)
COUNT = _number("a whole number of 1 or more", numbers.Integral, int, lambda value: value >= 1)
VERSION = Rule(
    "a whole number of 0 or more, or latest",
    lambda value: value == "latest" or NATURAL.accepts(value),
    lambda text: text if text == "latest" else int(text),
)
POSITIVE = _number("a number above 0", numbers.Real, float, lambda value: value > 0)
NOT_NEGATIVE = _number("a finite number of 0 or more", numbers.Real, float, lambda value: 0 <= value < math.inf)
OVERRIDES = Rule(
    "pairs of the form KEY=VALUE",
    lambda value: isinstance(value, Mapping) and all(isinstance(key, str) and key for key in value),
    lambda pairs: {key.strip(): value for key, value in (pair.split("=", 1) for pair in pairs)},
    repeatable=True,
)
SHARD = Rule("I/N with 1 <= I <= N, such as 1/4", _is_shard, lambda text: tuple(map(int, text.split("/"))))
