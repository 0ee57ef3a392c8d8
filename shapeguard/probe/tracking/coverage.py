"""Records which lines of a revision's functions run, from the `markers` in its files."""

from __future__ import annotations

import builtins
import os
from collections import defaultdict

from . import markers

_ran: dict[str, None] = {}
"""The markers that have run, each as its file's digest, its first line and its last."""
_files: dict[str, str] = {}
"""The digest of each file that was imported. It is empty for one without markers."""
setattr(builtins, markers.RAN, _ran)


def note_import(source: bytes, path: str) -> None:
    _files[path] = markers.digest(source) if markers.can_mark(source) else ""


def is_of_revision(path: str) -> bool:
    return path in _files


def within(folder: str) -> dict[str, str]:
    """Return `Build.coverage` for the files in a folder."""
    lines: dict[str, int] = defaultdict(int)
    for digest, first, last in map(str.split, list(_ran)):
        lines[digest] |= (2 << int(last)) - (1 << int(first))
    prefix = folder + os.sep
    files = ((path[len(prefix) :], digest) for path, digest in _files.items() if path.startswith(prefix))
    return {name: digest and f"{lines[digest]:x}" for name, digest in files}
