"""Markdown for GitHub. A bisection reads as an issue that is ready to paste."""

import re
import shlex
from collections.abc import Iterable, Iterator
from importlib import metadata

from shapeguard.commands.bisect import Bisection
from shapeguard.commands.bug_report import Patch
from shapeguard.core.case import Case
from shapeguard.core.comparison import Culprit
from shapeguard.report import sentences as summary
from shapeguard.report.causes import Cause, counted, listing, stories
from shapeguard.report.overview import Digest, Group
from shapeguard.report.plain import printable

_MOST = 10
_MOST_STORIES = 50
_MOST_PATCH_LINES = 200
# GitHub drops a step summary of over 1 MiB whole.
_BYTES = 900_000


def diff(digest: Digest) -> str:
    result = digest.diff
    blocks = [f"## shapeguard: {digest.headline}", _escape(summary.tally(result))]
    blocks += map(_escape, summary.caveats(result))
    if accept := summary.accepting(result):
        blocks += ["If this is intended:", _fence(accept[: _BYTES // 20], "sh")]
    ending = ["### Not checked", _bullets([line[:1000] for line in digest.doubts])] * bool(digest.doubts)
    room = _BYTES - _size([*blocks, *ending])
    left_out = 0
    for group in digest.groups:
        first, *rest = summary.verdict(group.culprit, _MOST) if group.culprit else ["Changes"]
        heading = [f"### {_escape(first)}", _bullets([line.strip() for line in rest])]
        for index, story in enumerate(group.stories):
            told = [*heading, *_story(story)]
            if _size(told) > room or index >= _MOST_STORIES:
                left_out += 1
            else:
                blocks += told
                room -= _size(told)
                heading = []
    if left_out:
        blocks.append(f"**Left out: {counted(left_out, 'more cause')}.** The HTML report and the JSON have all.")
    return "\n\n".join(filter(None, [*blocks, *ending]))


def failed(message: str) -> str:
    return f"## shapeguard: Could not finish\n\n{_escape(message)}\n\nThis says nothing about any config or revision."


def _size(blocks: list[str]) -> int:
    return sum(len(block.encode()) + 2 for block in blocks)


def bisection(result: Bisection) -> str:
    reduction, reduced_file = result.reduction, result.reduced_file
    blocks: list[str] = []
    for culprit, patch in zip(result.culprits, result.patches, strict=True):
        blocks += _culprit(culprit, patch, result.ends.strict)
        case, config = next(iter(culprit.changes)), None
        if reduction and reduction.culprit == culprit.after:
            if reduction.text and reduced_file:
                case, config = reduction.case, reduced_file.name
                blocks += ["### Reduced config", f"Save as {_code(config)}:", _fence(reduction.text, "python")]
            else:
                blocks.append(_escape(f"The config could not be reduced: {reduction.reason}."))
        blocks += ["### To reproduce", _fence(_command(culprit, case, config, result.ends.strict), "sh")]
    blocks += map(_escape, [summary.nothing_found(result) or "", *summary.caveats(result.ends)])
    if doubts := [*summary.exceptions(result.ends), *summary.doubts(result.trace, _MOST)]:
        blocks += ["### Not checked", _bullets(doubts)]
    versions = {"shapeguard": metadata.version("shapeguard"), **result.ends.environment}
    environment = [f"{name} {version}" for name, version in versions.items()]
    ends = f"searched from {result.good.label} to {result.ends.revision.label}"
    return "\n\n".join(filter(None, [*blocks, "### Environment", _bullets([*environment, ends])]))


def _culprit(culprit: Culprit, patch: Patch, strict: bool) -> Iterator[str]:
    cases = [(case.label, changes) for case, changes in culprit.changes.items()]
    cause = stories(cases, strict)[0][0]
    yield f"## {_escape(cause.own[0].layer_class or 'The config')}: {_escape(cause.headline)}"
    first, *rest = summary.verdict(culprit, _MOST)
    yield _escape(first) + (f" ([see the changes]({patch.link}))" if patch.link else "")
    yield _bullets([line.strip() for line in rest])
    for story in Group(culprit, cases, strict).stories:
        yield from _story(story)
    yield "### The patch"
    if patch.hunks:
        lines = patch.hunks.split("\n")
        yield _fence("\n".join(lines[:_MOST_PATCH_LINES]), "diff")
        if len(lines) > _MOST_PATCH_LINES:
            yield f"{len(lines) - _MOST_PATCH_LINES} more lines are left out."
    else:
        yield f"It does not touch the layer's own class. It changes {listing(list(map(_code, patch.files)), _MOST)}."


def _story(story: list[Cause]) -> Iterator[str]:
    cause, *others = story
    notice = " (a notice)" * cause.is_notice
    yield f"In {_code(cause.case)}, {_code(cause.subject)}: {_escape(cause.headline)}{notice}."
    yield _fence("\n".join(f"before  {printable(old)}\nafter   {printable(new)}" for old, new in cause.sides[:_MOST]))
    facts = []
    if cause.followers:
        facts.append(f"Effects in {counted(len(cause.followers), 'layer')}: {_codes(cause.followers)}")
    if checkpoints := cause.checkpoints(_MOST):
        verdict, _, variables = checkpoints.partition(": ")
        facts.append(verdict.capitalize() + (f": {_code(variables)}" if variables else ""))
    if others:
        places = _codes(f"{other.case}: {other.subject}" for other in others)
        facts.append(f"The same in {counted(len(others), 'more place')}: {places}")
    yield "\n".join(f"- {fact}" for fact in facts)


def _command(culprit: Culprit, case: Case, reduced: str | None, strict: bool) -> str:
    words = ["shapeguard", "diff", "--base", culprit.before.spec, "--rev", culprit.after.spec, "--mode", case.mode]
    if not reduced:
        words += [f"--set={key}={value}" for key, value in case.overrides]
        words += ["--epoch", str(case.config.epoch)] if case.config.epoch else []
    words += ["--values"] * bool(case.values)
    config = reduced or case.config.name
    return shlex.join([*words, *["--strict"] * strict, "./" * config.startswith("-") + config])


def _escape(text: str) -> str:
    # The zero-width space keeps GitHub from reading a mention, which would notify a stranger.
    return re.sub(r"[\\`*_\[\]<>|#~&!$]", r"\\\g<0>", printable(text)).replace("@", "@&#8203;")


def _ticks(text: str, fewest: int) -> str:
    return "`" * max(fewest, 1 + max(map(len, re.findall("`+", text)), default=0))


def _code(text: str) -> str:
    ticks, space = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{space}{printable(text)}{space}{ticks}"


def _codes(texts: Iterable[str]) -> str:
    return listing(list(map(_code, texts)), _MOST)


def _fence(text: str, language: str = "") -> str:
    ticks = _ticks(text, 3)
    return "\n".join([ticks + language, *map(printable, text.rstrip("\n").expandtabs().split("\n")), ticks])


def _bullets(lines: list[str]) -> str:
    more = [f"and {len(lines) - 5 * _MOST} more"] * (len(lines) > 5 * _MOST)
    return "\n".join(f"- {_escape(line)}" for line in [*lines[: 5 * _MOST], *more])
