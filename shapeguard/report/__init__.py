"""Renders results as text for people and for programs. It knows the results, and nothing of how they were made."""

import importlib

_ALL = ("init", "record", "diff", "bisect", "upgrade", "fix", "show", "check", "fuzz")
FORMATS = {
    "text": _ALL,
    "json": _ALL,
    "markdown": ("diff", "bisect"),
    "junit": ("diff", "bisect"),
    "github": ("diff", "bisect"),
    "html": ("diff", "bisect", "show"),
}
"""For each module in `formats`, the commands that it has a function for."""

PRINT_FAILURES = ("junit", "github", "html")
"""The formats that are read without stderr, so that a failed `diff` prints its error in them too."""


def render(form: str, command: str, result: object, verbose: bool = False) -> str:
    return str(getattr(importlib.import_module(f"{__name__}.formats.{form}"), command)(result, verbose))


def render_failure(form: str, message: str, exit_code: int) -> str:
    return str(importlib.import_module(f"{__name__}.formats.{form}").failure(message, exit_code))
