"""The means to declare an option once: with its flag, its help and its valid values.

The command line, the settings file, the API's checks and the commands that reports print are derived from that.
"""

import functools
import math
import numbers
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from shapeguard.core.errors import UsageError


class Rule(NamedTuple):
    """The valid values of an option."""

    expected: str
    accepts: Callable[[Any], bool]
    parse: Callable[[Any], Any] = str
    """Converts the command line's text, or for a repeatable option its list of texts. It may raise ValueError."""
    repeatable: bool = False


def one_of(choices: Sequence[str]) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def list_of(item: Rule) -> Rule:
    def accepts(value: Any) -> bool:
        return isinstance(value, Collection) and not isinstance(value, str) and all(map(item.accepts, value))

    return Rule(f"a list, each item of which is {item.expected}", accepts, list, repeatable=True)


def _number(expected: str, kind: type, parse: type, in_range: Callable[[Any], bool]) -> Rule:
    return Rule(
        expected, lambda value: isinstance(value, kind) and not isinstance(value, bool) and in_range(value), parse
    )


def _is_shard(value: Any) -> bool:
    return (
        isinstance(value, tuple | list) and len(value) == 2 and all(map(COUNT.accepts, value)) and value[0] <= value[1]
    )


TEXT = Rule("a text", lambda value: isinstance(value, str))
PATH = Rule("a path", lambda value: isinstance(value, str | os.PathLike))
SWITCH = Rule("true or false", lambda value: value in (True, False), bool)
INTEGER = _number("a whole number", numbers.Integral, int, lambda value: True)
COUNT = _number("a whole number of 1 or more", numbers.Integral, int, lambda value: value >= 1)
POSITIVE = _number("a number above 0", numbers.Real, float, lambda value: value > 0)
NOT_NEGATIVE = _number("a finite number of 0 or more", numbers.Real, float, lambda value: 0 <= value < math.inf)
OVERRIDES = Rule(
    "pairs of the form KEY=VALUE",
    lambda value: isinstance(value, Mapping) and all(isinstance(key, str) and key for key in value),
    lambda pairs: {key.strip(): value for key, value in (pair.split("=", 1) for pair in pairs)},
    repeatable=True,
)
SHARD = Rule("I/N with 1 <= I <= N, such as 1/4", _is_shard, lambda text: tuple(map(int, text.split("/"))))


class Flag(NamedTuple):
    """The declaration of one option. It annotates a field of a `Declared` class."""

    usage: str
    """As in `--jobs -j N`: the names, then the word for the value. A positional argument has only that word."""
    rule: Rule
    help: str
    default: object = None
    """The value that applies if neither the user nor the settings give one."""

    @property
    def names(self) -> list[str]:
        return [word for word in self.usage.split() if word.startswith("-")]

    def check(self, value: object, name: str | None = None) -> None:
        if value is not None and not self.rule.accepts(value):
            raise self._refusal(value, name)

    def parse(self, given: Any) -> Any:
        try:
            return self.rule.parse(given)
        except ValueError:
            raise self._refusal(given) from None

    def _refusal(self, value: object, name: str | None = None) -> UsageError:
        return UsageError(f"{name or self.usage.split()[0]} is {value!r}. Give {self.rule.expected}.")


@dataclass(frozen=True)
class Declared:
    """A set of options, whose values are checked when it is made."""

    @classmethod
    @functools.cache
    def flags(cls) -> dict[str, Flag]:
        return {item.name: flag for item in fields(cls) for flag in getattr(item.type, "__metadata__", ())}

    def __post_init__(self) -> None:
        for name, flag in self.flags().items():
            flag.check(getattr(self, name))

    def words(self, names: Iterable[str]) -> Iterator[str]:
        """Yield the command-line words for those of the named options that are set and differ from their default."""
        for flag, value in ((self.flags()[name], getattr(self, name)) for name in names):
            if value is True:
                yield flag.names[0]
            elif isinstance(value, Mapping):
                yield from (f"{flag.names[0]}={key}={item}" for key, item in value.items())
            elif value is not None and value is not False and value != flag.default:
                for text in map(str, value if flag.rule.repeatable else [value]):
                    yield from [flag.names[0], text] if flag.names else [f"./{text}" if text.startswith("-") else text]
