"""Maps the paths of an absent cluster to folders that are here, in the string constants of the user's code.

So a mapped path also holds in `sys.path`, and for the compiled code that opens it.
"""

from __future__ import annotations

import re
from types import CodeType
from typing import Any, Sequence

from . import used

_rules: list[tuple[re.Pattern[str], str]] = []


def set_mapping(pairs: Sequence[tuple[str, str]]) -> None:
    """Each pair is a folder, in which `*` stands for any part of one name, and its replacement. The longest wins."""
    for pattern, folder in sorted(pairs, key=lambda pair: -len(pair[0])):
        _rules.append((re.compile("[^/]*".join(map(re.escape, pattern.rstrip("/").split("*"))) + "(?=/|$)"), folder))


def mapped(value: Any) -> Any:
    """Return a code object, or one of its constants, with the paths in it mapped."""
    if not _rules:
        return value
    if isinstance(value, CodeType):
        return value.replace(co_consts=mapped(value.co_consts))
    if isinstance(value, (tuple, frozenset)):
        return type(value)(map(mapped, value))
    for pattern, folder in _rules if isinstance(value, str) else ():
        if match := pattern.match(value):
            used.add("mapped paths")
            return folder + value[match.end() :]
    return value
