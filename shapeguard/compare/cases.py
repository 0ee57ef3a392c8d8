"""One case on two sides."""

from dataclasses import dataclass, field
from typing import Literal

from shapeguard.compare import Change, Gap, Selection, compare, gaps
from shapeguard.core.case import Case
from shapeguard.runner import Build, Unfinished

Status = Literal["same", "changed", "new", "missing", "partial", "unbuildable", "unfinished"]


@dataclass(frozen=True)
class Comparison:
    config: str
    mode: str
    status: Status
    changes: list[Change] = field(default_factory=list)
    before: Build | Unfinished | None = None
    after: Build | Unfinished | None = None
    case: Case | None = None
    """None for a golden whose config is gone."""
    gaps: list[Gap] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.config} ({self.mode})"

    @property
    def is_open(self) -> bool:
        """Whether we or the environment kept it from being compared, as against a failure on both sides."""
        return self.status == "unfinished" or (self.status == "partial" and any(gap.one_sided for gap in self.gaps))

    @property
    def builds_on_one_side(self) -> bool:
        return sum(isinstance(side, Build) and not side.snapshot.failure for side in (self.before, self.after)) == 1


def compared(
    case: Case, before: Build | Unfinished | None, after: Build | Unfinished, selection: Selection
) -> Comparison:
    changes: list[Change] = []
    unrun: list[Gap] = []
    status: Status
    if isinstance(before, Unfinished) or isinstance(after, Unfinished):
        status = "unfinished"
    elif before is None:
        status = "new"
    elif before.snapshot.failure and after.snapshot.failure:
        status = "unbuildable"
    else:
        found = compare(before.snapshot, after.snapshot, selection.tolerance)
        unrun = gaps(before.snapshot, after.snapshot, selection.tolerance) if case.values else []
        changes = selection.narrow(found)
        if any(map(selection.counts, changes)):
            status = "changed"
        elif before.snapshot.failure or after.snapshot.failure:
            status = "unbuildable"
        else:
            status = "same" if all(gap.harmless for gap in unrun) else "partial"
    return Comparison(case.config.name, case.mode, status, changes, before, after, case, unrun)
