"""Markdown for GitHub. A bisection reads as an issue that is ready to paste."""

import re
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata

from shapeguard.core.comparison import Culprit
from shapeguard.core.results import Bisection, BugReport, Diff
from shapeguard.report import searches, sentences
from shapeguard.report.causes import Finding, one_line_each
from shapeguard.report.links import linked
from shapeguard.report.overview import Overview, Section
from shapeguard.report.plain import counted, listing, printable

_MOST = 10
_MOST_CAUSES = 50
_MOST_PATCH_LINES = 200
# GitHub drops a step summary of over 1 MiB whole.
_BYTES = 900_000


def diff(result: Diff, verbose: bool) -> str:
    overview = Overview(result)
    blocks = [
        f"## shapeguard: {overview.headline}",
        _escape(overview.impact),
        _bullets(overview.outputs),
        _escape(overview.tally, overview.urls),
    ]
    blocks += map(_escape, sentences.caveats(result))
    blocks += _fix_commands(result)
    if result.accept:
        blocks += ["If this is intended:", _fence(result.accept[: _BYTES // 20], "sh")]
    ending = _not_checked([line[:1000] for line in overview.warnings()])
    room = _BYTES - _size([*blocks, *ending])
    left_out = 0
    for section in overview.sections:
        first, *rest = searches.culprit_lines(section.culprit, _MOST) if section.culprit else ["Changes"]
        heading = [f"### {_escape(first, overview.urls)}", _bullets([line.strip() for line in rest], overview.urls)]
        for index, group in enumerate(section.shown_groups):
            added = [*heading, *_group(group)]
            if _size(added) > room or index >= _MOST_CAUSES:
                left_out += 1
            else:
                blocks += added
                room -= _size(added)
                heading = []
    if left_out:
        blocks.append(f"**Left out: {counted(left_out, 'more cause')}.** The HTML report and the JSON have all.")
    return "\n\n".join(filter(None, [*blocks, *ending]))


def failure(message: str, exit_code: int) -> str:
    return f"## shapeguard: Could not finish\n\n{_escape(message)}\n\nThis says nothing about any config or revision."


def _fix_commands(result: Diff) -> list[str]:
    commands = [printable(command)[: _BYTES // 200] for command in result.fix_commands.values()]
    more = [f"# and {len(commands) - _MOST} more"] if len(commands) > _MOST else []
    return [sentences.FIX_LEAD, _fence("\n".join([*commands[:_MOST], *more]), "sh")] if commands else []


def _not_checked(warnings: list[str]) -> list[str]:
    return ["### Not checked", _bullets(warnings)] if warnings else []


def _size(blocks: list[str]) -> int:
    return sum(len(block.encode()) + 2 for block in blocks)


def bisect(result: Bisection, verbose: bool) -> str:
    overview, reduction = Overview(result), result.reduction
    blocks = [_escape(overview.impact), _bullets(overview.outputs)]
    for culprit, section, bug_report in zip(result.culprits, overview.sections, result.bug_reports, strict=False):
        blocks += _culprit(culprit, section, bug_report, overview.urls)
        if reduction and reduction.culprit == culprit.after:
            if reduction.text and result.reduced_file:
                save = f"Save as {_code(result.reduced_file.name)}:"
                blocks += ["### Reduced config", save, _fence(reduction.text, "python")]
            else:
                blocks.append(_escape(f"The config could not be reduced: {reduction.reason}."))
        blocks += ["### To reproduce", _fence(bug_report.command, "sh")]
    blocks += (_escape(line, overview.urls) for line in searches.affected_lines(overview.search, _MOST))
    blocks += map(_escape, [*searches.nothing_found(result), *sentences.caveats(result.ends)])
    blocks += _fix_commands(result.ends)
    blocks += _not_checked(overview.warnings())
    versions = {"shapeguard": metadata.version("shapeguard"), **result.ends.revision.versions}
    environment = [f"{name} {version}" for name, version in versions.items()]
    ends = f"searched from {result.good.label} to {result.ends.revision.label}"
    return "\n\n".join(filter(None, [*blocks, "### Environment", _bullets([*environment, ends], overview.urls)]))


def _culprit(culprit: Culprit, section: Section, patch: BugReport, urls: Mapping[str, str]) -> Iterator[str]:
    cause = section.shown_groups[0][0].causes[0]
    yield f"## {_escape(cause.own[0].layer_class or 'The config')}: {_escape(cause.headline)}"
    first, *rest = searches.culprit_lines(culprit, _MOST)
    yield _escape(first, urls) + (
        f" ([see the changes]({patch.link}))" if patch.link not in (None, culprit.after.url) else ""
    )
    yield _bullets([line.strip() for line in rest], urls)
    for group in section.shown_groups:
        yield from _group(group)
    yield "### The patch"
    if patch.hunks:
        lines = patch.hunks.split("\n")
        yield _fence("\n".join(lines[:_MOST_PATCH_LINES]), "diff")
        if len(lines) > _MOST_PATCH_LINES:
            yield f"{len(lines) - _MOST_PATCH_LINES} more lines are left out."
    else:
        yield f"It does not touch the layer's own class. It changes {listing(list(map(_code, patch.files)), _MOST)}."


def _group(group: list[Finding]) -> Iterator[str]:
    for finding in group[:_MOST]:
        yield from _finding(finding)
    if group[_MOST:]:
        heading, lines = one_line_each(group[_MOST:])
        yield heading
        yield _bullets(lines)


def _finding(finding: Finding) -> Iterator[str]:
    cause, *others = finding.causes
    notice = " (a notice)" if cause.is_notice else ""
    yield f"In {_code(finding.cases[0])}, {_code(cause.subject)}: {_escape(cause.headline)}{notice}."
    if sides := cause.sides()[:_MOST]:
        lines = (line for old, new, part in sides for line in (part, f"before  {old}", f"after   {new}") if line)
        yield _fence("\n".join(map(printable, lines)))
    facts = [_escape(line[0].upper() + line[1:]) for line in cause.details]
    facts.append(f"In this case, {_escape(finding.impact)}")
    if cause.followers:
        facts.append(f"Effects in {counted(len(cause.followers), 'layer')}: {_codes(cause.folded_followers)}")
    if cause.checkpoints:
        verdict, variables = cause.checkpoints
        listed = f": {_code(listing(variables, _MOST, '; '))}" if variables else ""
        facts.append(_escape(verdict[0].upper() + verdict[1:]) + listed)
    if others:
        facts.append(f"The same kind of change in {counted(len(others), 'more layer')}: {_codes(finding.others())}")
    if finding.cases[1:]:
        facts.append(f"All of this also holds for {_codes(finding.cases[1:])}")
    yield "\n".join(f"- {fact}" for fact in facts)


def _escape(text: str, urls: Mapping[str, str] | None = None) -> str:
    """Return a text that shows as it is. The revisions of `urls` become links, and nothing else does."""

    def escaped(part: str) -> str:
        part = re.sub(r"[\\`*_\[\]<>|#~&!$]|:(?=//)|(?<=[wW]{3})\.", r"\\\g<0>", part)
        # The zero-width space keeps GitHub from reading a mention, which would notify a stranger.
        return part.replace("@", "@&#8203;")

    parts = linked(printable(text), urls or {})
    return "".join(f"[{escaped(part)}]({url})" if url else escaped(part) for part, url in parts)


def _ticks(text: str, fewest: int) -> str:
    return "`" * max(fewest, 1 + max(map(len, re.findall("`+", text)), default=0))


def _code(text: str) -> str:
    ticks, space = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{space}{printable(text)}{space}{ticks}"


def _codes(texts: Iterable[str]) -> str:
    return listing(list(map(_code, texts)), _MOST)


def _fence(text: str, language: str = "") -> str:
    ticks = _ticks(text, 3)
    return "\n".join([ticks + language, *map(printable, text.rstrip("\n").expandtabs().split("\n")), ticks])


def _bullets(lines: list[str], urls: Mapping[str, str] | None = None) -> str:
    more = [f"and {len(lines) - 5 * _MOST} more"] if len(lines) > 5 * _MOST else []
    return "\n".join(f"- {_escape(line, urls)}" for line in [*lines[: 5 * _MOST], *more])
