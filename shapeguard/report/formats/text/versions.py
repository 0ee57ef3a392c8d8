"""The plain text of `upgrade`."""

import itertools
from collections.abc import Iterator

from shapeguard.commands.upgrade import Step, Upgrade, Walk
from shapeguard.probe.protocol.messages import Unfinished
from shapeguard.report import sentences as summary
from shapeguard.report.causes import stories
from shapeguard.report.formats.text import story
from shapeguard.report.plain import join, most_items


def render(result: Upgrade, verbose: bool) -> str:
    most, builds = most_items(verbose), result.builds
    blocks = [_walk(walk, result.strict, most) for walk in result.walks]
    notes = [*summary.values_note(builds.outcomes), *summary.passed_over(builds.passed_over, most), *builds.remarks]
    return join(*blocks, notes)


def _walk(walk: Walk, strict: bool, most: int) -> Iterator[str]:
    if walk.version is None:
        yield summary.trouble(walk.case.label, walk.start)
        return
    yield f"{walk.case.label} has behavior_version {walk.version}" + ", the newest" * (not walk.steps)
    told = [(step, list(_step(step, strict, most))) for step in walk.steps]
    # Steps that change nothing, or fail alike, are told together.
    for _, group in itertools.groupby(told, lambda item: (item[1], item[0].comparison.changes and item[0].base)):
        (first, (effect, *details)), *others = group
        last = others[-1][0] if others else first
        start = first.version - 1 if first.effect == "rejected" else first.base
        yield f"  {start} to {last.version}: {effect}"
        yield from (f"  {line}" for line in details)


def _step(step: Step, strict: bool, most: int) -> Iterator[str]:
    item = step.comparison
    if isinstance(item.after, Unfinished):
        yield f"not checked: {item.after.reason}"
    elif item.after and item.after.snapshot.failure:
        yield f"rejected: {item.after.snapshot.failure!s}"
    else:
        yield {
            "unaffected": "only notices" if item.changes else "unaffected",
            "partial": "not all layers were run",
        }.get(step.effect, step.effect)
        for alike in stories([("", item.changes)], strict):
            yield from list(story(alike, most, strict))[1:]
        yield from (line[1:] for line in summary.not_run("", [(gap.layer, gap.reason) for gap in item.gaps]))
