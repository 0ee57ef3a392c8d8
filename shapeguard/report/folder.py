"""The four files of `--report`."""

from pathlib import Path

from shapeguard.commands.diff import Diff
from shapeguard.report.formats import html, json, junit, markdown
from shapeguard.report.overview import Digest
from shapeguard.system.files import check_writable, publish

_NAMES = ("report.html", "summary.md", "junit.xml", "result.json")


def write(folder: Path, result: Diff) -> None:
    digest = Digest(result)
    _publish(folder, html.render(digest), markdown.diff(digest), junit.render(digest), json.dump(json.diff(result)))


def write_failure(folder: Path, message: str) -> None:
    """Also before a run, so that no earlier report can be taken for that of a run that was killed."""
    check_writable("--report", folder / _NAMES[0])
    _publish(
        folder, html.failed(message), markdown.failed(message), junit.failed(message), json.dump(json.failed(message))
    )


def _publish(folder: Path, *texts: str) -> None:
    for name, text in zip(_NAMES, texts, strict=True):
        publish(folder / name, text.encode(errors="backslashreplace") + b"\n")
