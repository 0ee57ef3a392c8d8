"""The result of `fix`."""

import difflib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from shapeguard.core.case import Case
from shapeguard.core.comparison import Comparison
from shapeguard.core.edits import ArgumentEdit, Edits
from shapeguard.core.errors import Exit
from shapeguard.core.revision import Revision


@dataclass(frozen=True)
class Fix:
    config: str
    base: Revision
    revision: Revision
    original: str
    text: str
    """The config with the `edits`, which are those that are verified."""
    edits: Edits = ()
    behavior_version: int | None = None
    """That of `text`. None if it does not build, or the revision has no versions."""
    wanted_version: int | None = None
    comparisons: list[Comparison] = field(default_factory=list)
    """`text` at the revision against the original at the base, for each case that was run with values."""
    structure_only: list[Case] = field(default_factory=list)
    """The further modes and stages. They have no sort of layer and no edit that those cases lack."""
    remaining: list[Comparison] = field(default_factory=list)
    blocking_version: int | None = None
    """The cases that still differ: with `text`, or else at this version, the next."""
    advice: str | None = None
    elsewhere: tuple[ArgumentEdit, ...] = ()
    """What to do about them by hand: in general, and as edits to other code. Neither is verified."""
    not_exercised: list[str] = field(default_factory=list)
    moved_from: Revision | None = None
    """The base that was asked for, if an earlier `fix` has moved the config from there to `base`."""
    out: Path | None = None

    @property
    def diff(self) -> str:
        """The unified diff, with the file's own line endings. It is empty without edits."""
        old, new = ([line.decode() for line in text.encode().splitlines(True)] for text in (self.original, self.text))
        # A name is quoted as git does it, or `patch` would end it at a space.
        name = self.config if re.fullmatch(r"[^\s\"\\]+", self.config) else json.dumps(self.config, ensure_ascii=False)
        lines = difflib.unified_diff(old, new, name, name)
        return "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines)

    @property
    def not_compared(self) -> list[Comparison]:
        """The cases with a part that could be run on neither side."""
        differing = set() if self.blocking_version else {item.case for item in self.remaining}
        return [item for item in self.comparisons if item.status != "same" and item.case not in differing]

    @property
    def exit_code(self) -> Exit:
        is_short = self.wanted_version not in (None, self.behavior_version)
        return Exit.FOUND if self.remaining or self.not_compared or is_short else Exit.OK
