from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

RETURNN = "returnn"


@dataclass(frozen=True)
class Revision:
    """One version of the framework's source."""

    kind: Literal["commit", "release", "worktree", "installed"]
    spec: str
    """What names it on the command line."""
    content: str | None
    """Equal for revisions with the same package. None: it has no package."""
    export: Callable[[Path], None] = field(compare=False, repr=False)
    """Writes the package into the given folder, which does not exist yet."""
    commit: str | None = None
    """A commit's full sha, or that of the HEAD below a working tree."""
    date: str = ""
    subject: str = ""

    @property
    def label(self) -> str:
        if self.kind == "commit":
            return self.spec[:9]
        return {"worktree": "the working tree", "installed": f"the installed {self.subject}"}.get(self.kind, self.spec)

    @property
    def release(self) -> str | None:
        return self.spec.removeprefix("pypi:") if self.kind == "release" else None
