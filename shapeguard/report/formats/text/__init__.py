"""Plain text. By default it fits one screen however large the network is; `verbose` leaves nothing out."""

from collections.abc import Iterable, Iterator, Sequence

from shapeguard.commands.bisect import Bisection
from shapeguard.commands.diff import Diff
from shapeguard.commands.record import Builds, Recording
from shapeguard.core.change import Change, Lengths, Numbers
from shapeguard.core.comparison import is_built
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.report import sentences as summary
from shapeguard.report.causes import Cause, counted, listing, stories
from shapeguard.report.overview import Digest, Group
from shapeguard.report.plain import cut, join, most_items, table


def record(result: Recording, verbose: bool) -> str:
    builds, most = result.builds, most_items(verbose)
    outcomes = builds.outcomes
    troubles = [summary.trouble(case.label, item) for case, item in outcomes.items() if not is_built(item)]
    unrun = [line for case, item in outcomes.items() for line in summary.not_run(case.label, _unrun(item))]
    written = [item for item in outcomes.values() if isinstance(item, Build)]
    layers = counted(sum(len(item.snapshot.layers) for item in written), "layer")
    failures = sum(not is_built(item) for item in written)
    total = f"Recorded {counted(len(written), 'case')} with {layers} at {builds.revision.label} in {result.folder}"
    new = [item.label for item in result.comparisons if item.status == "new"]
    changed = [(item.label, item.changes) for item in result.comparisons if item.changes]
    lists = {
        "New": new,
        "Changed": [label for label, _ in changed],
        "Recorded without the values that they had": [case.label for case in result.without_values],
        "Removed, as their config is gone": result.pruned,
        "Goldens whose config is gone, which --prune removes": result.orphans,
    }
    return join(
        *changes(changed, result.strict, most),
        troubles,
        cut(unrun, 4 * most),
        [
            total + (f"; {failures} as not building (-v gives tracebacks)." if failures else "."),
            *(f"{what}: {listing(names, most)}." for what, names in lists.items() if names),
            *["No layer has changed."] * (not new and not changed and bool(written)),
            *summary.passed_over(builds.passed_over, most),
            *builds.remarks,
            *summary.stand_ins(written),
        ],
    )


def diff(digest: Digest, verbose: bool) -> str:
    most, result = most_items(verbose), digest.diff
    accept = summary.accepting(result)
    ending = [summary.tally(result), *_notes(result, most), *[f"If this is intended: {accept}"] * bool(accept)]
    return join(*_groups(digest.groups, most), cut(digest.doubts, 4 * most), ending)


def _groups(groups: Iterable[Group], most: int) -> list[Iterable[str]]:
    blocks: list[Iterable[str]] = []
    for group in groups:
        blocks += [["-" * 72]] if blocks else []
        blocks += changes(group.cases, group.strict, most)
        blocks += [summary.verdict(group.culprit, most)] if group.culprit else []
    return blocks


def bisection(result: Bisection, verbose: bool) -> str:
    most, reduction, reduced_file = most_items(verbose), result.reduction, result.reduced_file
    blocks = _groups((group for group in Digest(result).groups if group.culprit), most)
    if reduction and reduction.text:
        size = f"{counted(reduction.layers, 'layer')}, in mode {reduction.case.mode}"
        blocks.append([f"{reduced_file} shows the change of {reduction.culprit.label} with {size}."])
    elif reduced_file:
        blocks.append([f"{reduced_file} is not written: {reduction.reason if reduction else 'no culprit is known'}."])
    nothing = summary.nothing_found(result)
    doubts = [*summary.exceptions(result.ends), *summary.doubts(result.trace, most)]
    return join(*blocks, cut(doubts, 4 * most), [nothing] if nothing else [], _notes(result.ends, most))


def show(builds: Builds) -> str:
    blocks: list[Iterable[str]] = []
    for case, outcome in builds.outcomes.items():
        if isinstance(outcome, Unfinished) or outcome.snapshot.failure:
            blocks.append([summary.trouble(case.label, outcome)])
        else:
            stand_ins = [f"Stand-ins: {', '.join(outcome.stand_ins)}."] if outcome.stand_ins else []
            blocks.append([f"{case.label} at {builds.revision.label}", *table(layer_rows(outcome)), *stand_ins])
    return join(*blocks)


def _notes(result: Diff, most: int) -> Iterator[str]:
    yield from summary.caveats(result)
    yield from summary.passed_over(result.passed_over, most)
    yield from summary.stand_ins(item.after for item in result.comparisons)


def _unrun(outcome: Build | Unfinished) -> list[tuple[str, str]]:
    layers = outcome.snapshot.layers if isinstance(outcome, Build) else ()
    return [(layer.name, str(layer.not_run)) for layer in layers if layer.not_run]


def changes(cases: Sequence[tuple[str, Sequence[Change]]], strict: bool, most: int) -> list[list[str]]:
    told = stories(cases, strict)
    counting = [alike for alike in told if strict or not alike[0].is_notice]
    shown = counting or told[:most]
    blocks = [list(story(alike, most, strict)) for alike in shown]
    if hidden := sum(map(len, told)) - sum(map(len, shown)):
        blocks.append([f"Not shown: {counted(hidden, 'notice')}, which --strict shows and counts."])
    return blocks


def story(alike: list[Cause], most: int, strict: bool) -> Iterator[str]:
    cause, *others = alike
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


def layer_rows(build: Build) -> list[list[str]]:
    # Dynamic dims are numbered, so that one sees which axes are the same dim.
    numbers: dict[str | None, int] = {}
    rows = [["layer", "class", "shape", "dynamic dims", "signature", "type", "from", "variables", "lengths", "values"]]
    for layer in build.snapshot.layers:
        dynamic = [axis.dim for axis in layer.axes if axis.size is None and not axis.is_batch]
        dims = " ".join(f"d{numbers.setdefault(dim, len(numbers) + 1)}" if dim else "?" for dim in dynamic)
        kind = [layer.dtype, *[str(layer.sparseness)] * bool(layer.sparse), *[str(layer.beam)] * bool(layer.beam)]
        variables = ", ".join(str(item).removeprefix(layer.name + "/") for item in layer.variables)
        sources = listing(layer.sources, 3)
        sides = build.signatures.get(layer.name, ())
        signature = " -> ".join("{" + ", ".join(side) + "}" for side in sides)
        rows.append(
            [layer.name, layer.layer_class, str(layer.shape), dims, signature, ", ".join(kind), sources, variables]
        )
        if layer.values:
            rows[-1] += [str(Lengths(layer.values.lengths)) * bool(layer.values.lengths), str(Numbers(layer.values))]
        else:
            rows[-1] += ["", f"not run: {layer.not_run!s}" if layer.not_run else ""]
    if not any(row[-1] for row in rows[1:]):
        rows = [row[:-2] for row in rows]
    return rows
