"""What a build has used of the packages under test, besides the lines that it has run."""

from __future__ import annotations

import re
from dataclasses import dataclass

ANY = "*"


@dataclass(frozen=True)
class Footprint:
    """Paths are relative to the folder that a package is imported from."""

    read: frozenset[str]
    """The files that were opened other than to import them, so that any edit of them can matter."""
    asked: frozenset[str]
    """The `stem_of` each path that was looked for and not imported. A folder that was listed is `FOLDER/*`."""
    names: frozenset[str]
    """The names that were computed and looked up, and the words of all code that is not the packages' own."""
    listed: frozenset[str]
    """The modules and classes that were gone through as a whole, so that any member can matter. ANY is all."""
    signatures: frozenset[str]
    """The functions that were inspected, or called with arguments that they refuse. ANY is all."""


def stem_of(path: str) -> str:
    """Return what the paths of a module and of a package of the same name have in common."""
    return re.sub(r"(/__init__)?\.py$", "", path)


def words_in(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]\w*", text))
