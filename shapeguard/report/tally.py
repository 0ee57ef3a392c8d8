"""Writes the sentence that says what was compared with what, and how the cases came out."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from shapeguard.core.comparison import Comparison, Status
from shapeguard.core.results import Diff
from shapeguard.core.revision import Origin, Revision
from shapeguard.report.plain import counted, listing

Ending = Status | Literal["undone"]
"""A case's status, unless it is the same at the ends and has changed between them."""

ENDINGS: dict[Ending, tuple[str, str]] = {
    "changed": ("changed", "changed"),
    "undone": ("changed and changed back", "changed and changed back"),
    "same": ("is unchanged", "are unchanged"),
    "new": ("has no golden", "have no golden"),
    "missing": ("has no config", "have no config"),
    "partial": ("was not fully compared", "were not fully compared"),
    "unbuildable": ("does not build", "do not build"),
    "unfinished": ("did not finish", "did not finish"),
}
"""What is said of one case, and of several."""


def predicate(ending: Ending, items: Sequence[Comparison]) -> str:
    """Say how these cases came out, as in "are unchanged in structure"."""
    words = ENDINGS[ending][len(items) > 1]
    if ending == "unbuildable":
        return f"{words} on {'one side or both' if any(item.builds_on_one_side for item in items) else 'either side'}"
    is_structure_only = ending == "same" and not all(item.case and item.case.values for item in items)
    return f"{words} in structure" if is_structure_only else words


def tally(diff: Diff, endings: Mapping[Ending, Sequence[Comparison]]) -> str:
    parts = [
        f"{len(items) if index else counted(len(items), 'case')} {predicate(ending, items)}"
        for index, (ending, items) in enumerate(endings.items())
    ]
    counts = ", and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
    return f"Compared {_sides(diff)}: {counts or 'there is no case'}."


def _sides(diff: Diff) -> str:
    if not isinstance(diff.base, Revision):
        origins = list(dict.fromkeys(map(_origin, diff.origins.values())))
        when = f" recorded at {listing(origins, 3)}" if origins else ""
        return f"{diff.revision.label} with the goldens{when} (in {diff.base}/)"
    if first := next((item for item in diff.comparisons if item.base_config), None):
        if diff.base == diff.revision:
            return f"{first.config} with {first.base_config}, both at {diff.revision.label}"
        return f"{first.config} at {diff.revision.label} with {first.base_config} at {diff.base.label}"
    if diff.base == diff.revision:
        return f"both sides at {diff.revision.label}"
    return f"{diff.revision.label} with {diff.base.label}"


def _origin(origin: Origin) -> str:
    name = {"worktree": "the working tree", "installed": "what was installed"}.get(origin.revision)
    text = origin.revision if name is None else f"{name} of {origin.commit}" if origin.commit else name
    return re.sub(r"\b([0-9a-f]{9})[0-9a-f]{31,55}\b", r"\1", text)
