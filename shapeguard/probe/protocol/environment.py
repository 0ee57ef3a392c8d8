"""The probe's answer to `describe`. It has a module of its own because every command waits for it."""

from __future__ import annotations

from typing import NamedTuple

DISTRIBUTIONS = {
    "PIL": "pillow",
    "Levenshtein": "levenshtein",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "open_clip": "open-clip-torch",
    "skimage": "scikit-image",
    "whisper": "openai-whisper",
    "sklearn": "scikit-learn",
    "tree": "dm-tree",
    "yaml": "PyYAML",
}
"""Well-known modules whose distribution has another name."""


class Environment(NamedTuple):
    """A Python interpreter and what it has installed."""

    executable: str
    python: str
    machine: str
    path: tuple[str, ...]
    distributions: tuple[str, ...]
    """Each as `name-version`."""
    modules: tuple[tuple[str, str | None], ...]
    """Those of the modules asked about that can be imported, each with its folder if it is a package."""
    installation: str = ""
    """A digest of what the installers have recorded. It changes when a package is rebuilt under the same version."""

    def has(self, module: str) -> bool:
        return module in dict(self.modules)
