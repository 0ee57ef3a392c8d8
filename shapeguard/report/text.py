"""Plain text. By default it fits one screen however large the network is; `verbose` leaves nothing out."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from shapeguard import notation
from shapeguard.bisect.reduce import Reduction
from shapeguard.compare import Change
from shapeguard.jobs.bisect import Bisection
from shapeguard.jobs.diff import Diff
from shapeguard.jobs.record import Builds
from shapeguard.jobs.upgrade import Step, Upgrade, Walk
from shapeguard.report import summary
from shapeguard.report.stories import Cause, counted, listing, stories
from shapeguard.runner import Build, Unfinished


def printable(text: str) -> str:
    """Users' text stays text: no escape code or line break in it reaches the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def record(builds: Builds, folder: Path, verbose: bool) -> str:
    outcomes = builds.outcomes
    troubles = [summary.trouble(case.label, item) for case, item in outcomes.items() if not is_built(item)]
    unrun = [line for case, item in outcomes.items() for line in summary.not_run(case.label, _unrun(item))]
    written = [item for item in outcomes.values() if isinstance(item, Build)]
    layers = counted(sum(len(item.snapshot.layers) for item in written), "layer")
    failures = sum(not is_built(item) for item in written)
    total = f"Recorded {counted(len(written), 'case')} with {layers} at {builds.revision.label} in {folder}"
    return join(
        troubles,
        cut(unrun, 4 * most_items(verbose)),
        [
            total + (f"; {failures} as not building (-v gives tracebacks)." if failures else "."),
            *summary.passed_over(builds.passed_over, most_items(verbose)),
            *summary.stand_ins(written),
        ],
    )


def diff(result: Diff, verbose: bool) -> str:
    most = most_items(verbose)
    told = changes([(item.label, item.changes) for item in result.comparisons], result.strict, most)
    ending = [summary.tally(result), *_notes(result, most)]
    return join(*told, cut(list(summary.exceptions(result)), 4 * most), ending)


def bisection(result: Bisection, reduction: Reduction | None, reduced_file: Path | None, verbose: bool) -> str:
    most = most_items(verbose)
    blocks: list[Iterable[str]] = []
    for culprit in result.culprits:
        blocks += [["-" * 72]] if blocks else []
        blocks += changes([(case.label, found) for case, found in culprit.changes.items()], result.ends.strict, most)
        blocks.append(summary.verdict(culprit, most))
    if reduction and reduction.text:
        size = f"{counted(reduction.layers, 'layer')}, in mode {reduction.case.mode}"
        blocks.append([f"{reduced_file} shows the change of {reduction.culprit.label} with {size}."])
    elif reduced_file:
        blocks.append([f"{reduced_file} is not written: {reduction.reason if reduction else 'no culprit is known'}."])
    nothing = summary.nothing_found(result)
    return join(
        *blocks,
        cut(list(summary.doubts(result, most)), 4 * most),
        [nothing] if nothing else [],
        _notes(result.ends, most),
    )


def upgrade(result: Upgrade, verbose: bool) -> str:
    most, builds = most_items(verbose), result.builds
    blocks = [_walk(walk, result.strict, most) for walk in result.walks]
    notes = [*summary.values_note(builds.outcomes), *summary.passed_over(builds.passed_over, most)]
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
        yield f"rejected: {notation.failure(item.after.snapshot.failure)}"
    else:
        yield {
            "unaffected": "only notices" if item.changes else "unaffected",
            "partial": "not all layers were run",
        }.get(step.effect, step.effect)
        for story in stories([("", item.changes)], strict):
            yield from list(_story(story, most, strict))[1:]
        yield from (line[1:] for line in summary.not_run("", [(gap.layer, gap.reason) for gap in item.gaps]))


def show(builds: Builds) -> str:
    blocks: list[Iterable[str]] = []
    for case, outcome in builds.outcomes.items():
        if isinstance(outcome, Unfinished) or outcome.snapshot.failure:
            blocks.append([summary.trouble(case.label, outcome)])
        else:
            stand_ins = [f"Stand-ins: {', '.join(outcome.stand_ins)}."] if outcome.stand_ins else []
            blocks.append([f"{case.label} at {builds.revision.label}", *_layers(outcome), *stand_ins])
    return join(*blocks)


def _notes(result: Diff, most: int) -> Iterator[str]:
    yield from summary.caveats(result)
    yield from summary.passed_over(result.passed_over, most)
    yield from summary.stand_ins(item.after for item in result.comparisons)


def _unrun(outcome: Build | Unfinished) -> list[tuple[str, str]]:
    layers = outcome.snapshot.layers if isinstance(outcome, Build) else ()
    return [(layer.name, notation.not_run(layer.not_run)) for layer in layers if layer.not_run]


def is_built(outcome: Build | Unfinished) -> bool:
    return isinstance(outcome, Build) and not outcome.snapshot.failure


def most_items(verbose: bool) -> int:
    return sys.maxsize >> 4 if verbose else 5


def join(*blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, ("\n".join(map(printable, block)) for block in blocks)))


def cut(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most} more, which -v lists"]


def changes(cases: list[tuple[str, Sequence[Change]]], strict: bool, most: int) -> list[list[str]]:
    told = stories(cases, strict)
    counting = [story for story in told if strict or not story[0].is_notice]
    shown = counting or told[:most]
    blocks = [list(_story(story, most, strict)) for story in shown]
    if hidden := sum(len(story) for story in told if story not in shown):
        blocks.append([f"Not shown: {counted(hidden, 'notice')}, which --strict shows and counts."])
    return blocks


def _story(story: list[Cause], most: int, strict: bool) -> Iterator[str]:
    cause, *others = story
    yield cause.case
    notice = " (a notice: it counts only with --strict)" if cause.is_notice and not strict else ""
    yield f"  {cause.subject}: {cause.headline}{notice}"
    for before, after in cause.sides[:most]:
        yield f"      before  {before}"
        yield f"      after   {after}"
    if followers := cause.followers:
        yield f"    {counted(len(followers), 'layer')} follow{'s' * (len(followers) == 1)}: {listing(followers, most)}"
    if checkpoints := cause.checkpoints(max(most - 2, 1)):
        yield f"    {checkpoints}"
    if others:
        unfit = sum(not other.case_fits for other in others)
        yield f"    the same in {counted(len(others), 'more place')}" + (
            f", where checkpoints no longer fit in {unfit}:" if unfit else ":"
        )
        lines = [
            ": ".join(filter(None, [other.case, other.own[0].layer or "the config", " -> ".join(other.sides[0])]))
            for other in others
        ]
        yield from (f"      {line}" for line in cut(lines, most))


def _layers(build: Build) -> Iterator[str]:
    # Dynamic dims are numbered, so that one sees which axes are the same dim.
    numbers: dict[str | None, int] = {}
    rows = [["layer", "class", "shape", "dynamic dims", "signature", "type", "from", "variables", "lengths", "values"]]
    for layer in build.snapshot.layers:
        dynamic = [axis.dim for axis in layer.axes if axis.size is None and not axis.is_batch]
        dims = " ".join(f"d{numbers.setdefault(dim, len(numbers) + 1)}" if dim else "?" for dim in dynamic)
        kind = [layer.dtype, *[notation.sparse(layer)] * bool(layer.sparse), *[notation.beam(layer)] * bool(layer.beam)]
        variables = ", ".join(notation.variable(item).removeprefix(layer.name + "/") for item in layer.variables)
        sources = listing(layer.sources, 3)
        sides = build.signatures.get(layer.name, ())
        signature = " -> ".join("{" + ", ".join(side) + "}" for side in sides)
        rows.append(
            [layer.name, layer.layer_class, notation.shape(layer), dims, signature, ", ".join(kind), sources, variables]
        )
        if layer.values:
            rows[-1] += [notation.lengths(layer.values) * bool(layer.values.lengths), notation.values(layer.values)]
        else:
            rows[-1] += ["", f"not run: {notation.not_run(layer.not_run)}" if layer.not_run else ""]
    if not any(row[-1] for row in rows[1:]):
        rows = [row[:-2] for row in rows]
    return table(rows)


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
