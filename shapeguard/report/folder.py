"""Writes the four files of `diff --report`."""

from pathlib import Path

from shapeguard.core.errors import Exit
from shapeguard.core.results import Diff
from shapeguard.report import render, render_failure
from shapeguard.system.files import check_writable, publish

_FILES = {"report.html": "html", "summary.md": "markdown", "junit.xml": "junit", "result.json": "json"}


def write(folder: Path, result: Diff) -> None:
    _publish(folder, [render(form, "diff", result) for form in _FILES.values()])


def write_failure(folder: Path, message: str, exit_code: Exit) -> None:
    """Write that a run failed. This is also done before a run, so that no earlier report stands for a killed one."""
    check_writable("--report", folder / "report.html")
    _publish(folder, [render_failure(form, message, exit_code) for form in _FILES.values()])


def _publish(folder: Path, texts: list[str]) -> None:
    for name, text in zip(_FILES, texts, strict=True):
        publish(folder / name, text.encode(errors="backslashreplace") + b"\n")
