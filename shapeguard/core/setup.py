"""The result of `init`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from shapeguard.core.errors import Exit
from shapeguard.core.results import Builds, Recording


class Workflow(NamedTuple):
    """The file that makes GitHub run the nightly job."""

    file: Path
    text: str
    needs: list[str]
    """What the job needs from outside the repository, and cannot get by itself."""
    has_placeholder: bool
    """Whether shapeguard's own place on GitHub is unknown, so that the user has to fill it in."""


@dataclass(frozen=True)
class Setup:
    settings_file: Path
    next_command: str
    fetch_command: str | None = None
    """It gets the commits that the next command is about."""
    failed: Builds | None = None
    """The cases, if none builds. Nothing is then written."""
    settings: dict[str, Any] | None = None
    """What was written to the file of settings. None means that it is kept."""
    other_libraries: list[str] = field(default_factory=list)
    """Those that could have been chosen for `package` too."""
    not_in_corpus: list[str] = field(default_factory=list)
    """The configs in the current folder that are not in the corpus of settings that are kept."""
    recording: Recording | None = None
    record_command: str | None = None
    """Where goldens are kept in spite of `--rev`, the command that replaces them."""
    workflow: Workflow | None = None
    """None if there is no package whose new revisions a nightly job could get."""
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)

    @property
    def exit_code(self) -> Exit:
        builds = self.failed or (self.recording and self.recording.builds)
        return builds.exit_code if builds else Exit.OK
