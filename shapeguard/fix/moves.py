"""The comment with which a fixed config says that it no longer gives its model at the old revision.

An edit that makes up for a change does harm at the revision before that change. Without the comment, a second `fix`
from there would take that for the model to keep.
"""

import ast
import re
from typing import NamedTuple

_NAME = r"""('(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_COMMENT = re.compile(rf"^# shapeguard fix has (partly )?moved this config from {_NAME} to {_NAME}\.", re.MULTILINE)


class MoveComment(NamedTuple):
    base: str
    revision: str
    is_complete: bool

    def __str__(self) -> str:
        partly = "" if self.is_complete else "partly "
        return f"# shapeguard fix has {partly}moved this config from {self.base!a} to {self.revision!a}."


def moves_in(text: str) -> list[MoveComment]:
    """Return them in the order in which they were made."""
    return [
        MoveComment(ast.literal_eval(old), ast.literal_eval(new), not partly)
        for partly, old, new in _COMMENT.findall(text)
    ]
