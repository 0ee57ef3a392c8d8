"""The result of `init`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from shapeguard.core.errors import Exit
from shapeguard.core.results import Recording


class Workflow(NamedTuple):
    """The file that makes GitHub run the nightly job."""

    file: Path
    text: str
    needs: list[str]
    """The folders and programs outside the repository that the settings name, and that GitHub's machines lack."""
    has_placeholder: bool
    """Whether shapeguard's own place on GitHub is unknown, so that the user has to fill it in."""


@dataclass(frozen=True)
class Setup:
    settings_file: Path
    settings: dict[str, Any] | None
    """What was written to that file. None means that it was there, and is kept."""
    other_libraries: list[str]
    """Those that the model files import besides the chosen `package`."""
    goldens: Path
    recording: Recording | None
    """None means that there were goldens, which are kept."""
    workflow: Workflow | None
    """None if there is no package whose new revisions a nightly job could get."""
    written: list[Path]
    kept: list[Path]
    fetch_command: str | None
    next_command: str

    @property
    def exit_code(self) -> Exit:
        return self.recording.exit_code if self.recording else Exit.OK
