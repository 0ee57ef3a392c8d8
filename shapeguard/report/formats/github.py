"""GitHub's workflow commands: an annotation for each cause, within the ten a level that GitHub shows."""

import os
from collections.abc import Iterator

from shapeguard.report import plain
from shapeguard.report import sentences as summary
from shapeguard.report.formats import text
from shapeguard.report.overview import Digest

_SHOWN = 10

Annotation = tuple[str, list[str], str | None]
"""A title, lines, and the config."""


def render(digest: Digest) -> str:
    diff = digest.diff
    configs = {item.label: item.config for item in diff.comparisons}
    errors: list[Annotation] = [
        ("Could not finish", list(summary.exceptions_of(item)), item.config) for item in diff.left_open
    ]
    if digest.state == "unfinished" and not errors:
        errors.append(("Could not finish", [digest.obstacle], None))
    notices: list[Annotation] = []
    for group in digest.groups:
        verdict = list(summary.verdict(group.culprit, 5)) if group.culprit else []
        for story in group.stories:
            cause = story[0]
            lines = [*text.story(story, 5, diff.strict), *verdict]
            level = notices if cause.is_notice and not diff.strict else errors
            level.append((f"{cause.subject}: {cause.headline}", lines, configs[cause.case]))
    for item in diff.having("new", "missing"):
        errors.append(
            ("No golden" if item.status == "new" else "No config", list(summary.exceptions_of(item)), item.config)
        )
    warnings: list[Annotation] = [("Not compared", digest.doubts, None)] * bool(digest.doubts)
    notices += [("shapeguard", [line], None) for line in summary.caveats(diff)]
    commands = [*_commands("error", errors), *_commands("warning", warnings), *_commands("notice", notices)]
    return "\n".join([*commands, plain.join([summary.tally(diff)])])


def failed(message: str) -> str:
    return "\n".join(_commands("error", [("Could not finish", [message], None)]))


def _commands(level: str, annotations: list[Annotation]) -> Iterator[str]:
    if len(annotations) > _SHOWN:
        rest = annotations[_SHOWN - 1 :]
        annotations = [*annotations[: _SHOWN - 1], (f"{len(rest)} more", [title for title, _, _ in rest], None)]
    for title, lines, config in annotations:
        properties = {
            "title": title,
            **({"file": os.path.relpath(config)} if config and os.path.isfile(config) else {}),
        }
        listed = ",".join(
            f"{key}={_data(plain.printable(value)).replace(':', '%3A').replace(',', '%2C')}"
            for key, value in properties.items()
        )
        yield f"::{level} {listed}::{_data(plain.join(plain.cut(lines, 30)))}"


def _data(value: str) -> str:
    return value.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
