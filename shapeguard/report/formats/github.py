"""GitHub's workflow commands: an annotation for each cause in a case, within the ten a level that GitHub shows."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from shapeguard.core.results import Bisection, Diff
from shapeguard.report import plain, searches, sentences
from shapeguard.report.formats.text.causes import finding_lines
from shapeguard.report.overview import Overview

_SHOWN = 10


class _Annotation(NamedTuple):
    title: str
    lines: list[str]
    config: str | None = None


def diff(result: Diff | Bisection, verbose: bool) -> str:
    overview = Overview(result)
    ends, notices = overview.diff, list[_Annotation]()
    items = {item.label: item for item in ends.comparisons}
    errors = [
        _Annotation("Could not finish", list(sentences.not_compared(item)), item.config) for item in ends.unfinished
    ]
    if overview.general_failure:
        errors.append(_Annotation("Could not finish", [overview.general_failure]))
    uncounted = {item.label for item in ends.comparisons if item.status != "changed" and not overview.culprits_of(item)}
    # Each kind of change gets an annotation before any gets a second.
    ranked = (
        (rank, item, section)
        for section in overview.sections
        for group in section.shown_groups
        for rank, item in enumerate(group)
    )
    for _, finding, section in sorted(ranked, key=lambda item: item[0]):
        cause, item = finding.causes[0], items[finding.cases[0]]
        lines = [f"{item.label}: {finding.impact}", *finding_lines(finding, 5, overview.strict)]
        if section.culprit:
            lines += searches.culprit_lines(section.culprit, 5, with_url=True)
        else:
            lines += searches.untraced(overview.search, item.case)
        counts = (overview.strict or not cause.is_notice) and not uncounted.issuperset(finding.cases)
        title, level = f"{cause.subject}: {cause.headline}", errors if counts else notices
        level.append(_Annotation(title, [*lines, *overview.fix_line(item.config)], item.config))
    for item in ends.having("new", "missing"):
        title = "No golden" if item.status == "new" else "No config"
        errors.append(_Annotation(title, list(sentences.not_compared(item)), item.config))
    warnings = [_Annotation("Not compared", overview.warnings())] if overview.warnings() else []
    remarks = [*searches.affected_lines(overview.search, 5), *sentences.caveats(ends)]
    notices += [_Annotation("shapeguard", [line]) for line in remarks]
    commands = [*_commands("error", errors), *_commands("warning", warnings), *_commands("notice", notices)]
    return "\n".join([plain.join([overview.impact]), *commands, plain.join([overview.tally])])


bisect = diff


def failure(message: str, exit_code: int) -> str:
    return next(_commands("error", [_Annotation("Could not finish", [message])]))


def _commands(level: str, annotations: list[_Annotation]) -> Iterator[str]:
    if len(annotations) > _SHOWN:
        rest = [item.title for item in annotations[_SHOWN - 1 :]]
        annotations = [*annotations[: _SHOWN - 1], _Annotation(f"{len(rest)} more", rest)]
    for title, lines, config in annotations:
        file = f",file={_property(os.path.relpath(config))}" if config and os.path.isfile(config) else ""
        yield f"::{level} title={_property(title)}{file}::{_data(plain.join(plain.cut(lines, 30)))}"


def _property(value: str) -> str:
    return _data(plain.printable(value)).replace(":", "%3A").replace(",", "%2C")


def _data(value: str) -> str:
    return value.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
