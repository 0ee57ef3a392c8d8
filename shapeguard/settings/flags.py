"""The means to declare an option once: with its flag, its help and its valid values.

The command line, the settings file, the API's checks and the commands that reports print are derived from that.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from shapeguard.core.errors import UsageError
from shapeguard.settings.rules import PATH, SWITCH, Rule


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
        """Yield the command-line words for those of the named options that are set."""
        for flag, value in ((self.flags()[name], getattr(self, name)) for name in names):
            if flag.rule is SWITCH:
                yield from flag.names[:1] if value else ()
            elif isinstance(value, Mapping):
                yield from (f"{flag.names[0]}={key}={item}" for key, item in value.items())
            elif value is not None:
                for text in map(str, [value] if not flag.rule.repeatable or PATH.accepts(value) else value):
                    yield from [flag.names[0], text] if flag.names else [f"./{text}" if text.startswith("-") else text]
