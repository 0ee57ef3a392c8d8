"""The text of the commands that report changes."""

import itertools
from collections.abc import Iterable, Iterator

from shapeguard.core.change import Change
from shapeguard.core.comparison import is_built
from shapeguard.core.results import Bisection, CaseUpgrade, Diff, Fuzzing, Recording, Upgrade, VersionStep
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.report import searches, sentences
from shapeguard.report.causes import group_causes
from shapeguard.report.errors import brief
from shapeguard.report.formats.text.causes import cause_blocks, finding_lines, group_blocks
from shapeguard.report.impact import impact_of
from shapeguard.report.overview import Overview, Section
from shapeguard.report.plain import EVERY_ITEM, counted, cut, join, listing, most_items


def record(result: Recording, verbose: bool) -> str:
    builds, most = result.builds, most_items(verbose)
    written = [item for case, item in builds.outcomes.items() if isinstance(item, Build) and case not in result.kept]
    layers = counted(sum(len(item.snapshot.layers) for item in written), "layer")
    total = f"Recorded {counted(len(written), 'case')} with {layers} at {builds.revision.label} in {result.folder}"
    failures = sum(not is_built(item) for item in written)
    new = [item.label for item in result.comparisons if item.status == "new"]
    changed = [
        (item.label, item.changes) for item in result.comparisons if item.changes and item.case not in result.kept
    ]
    counted_as_changed = {item.label for item in result.comparisons if item.status == "changed"}
    same = sum(item.status == "same" for item in result.comparisons)
    lists = {
        "New": new,
        "Changed": [label for label, _ in changed if label in counted_as_changed],
        "With notices": [label for label, _ in changed if label not in counted_as_changed],
        "No longer guarded, as they fail now or their mode is gone": [case.label for case in result.unguarded],
        "Not accepted, as they fail now; without --keep-built that is recorded": [case.label for case in result.kept],
        "Values were dropped from these goldens": [case.label for case in result.without_values],
        "Removed, as their config is gone": result.pruned,
        "Goldens whose config is gone, which --prune removes": result.orphans,
    }
    ending = [total + (f"; {failures} failed to build (-v gives tracebacks)." if failures else ".")]
    ending += [f"{what}: {listing(names, most)}." for what, names in lists.items() if names]
    if same and not (new or changed or result.kept or result.unguarded):
        scope = f" in the {counted(same, 'case')} that could be checked in full" if same < len(builds.outcomes) else ""
        ending.append(f"No layer has changed{scope}.")
    ending += [*sentences.left_out_lines(builds.left_out, most), *sentences.stand_ins(written)]
    omitted = ((case.label, item.not_exercised) for case, item in builds.outcomes.items() if isinstance(item, Build))
    ending += sentences.not_exercised(omitted, verbose)
    gaps = ((case, sentences.gaps_of(outcome)) for case, outcome in builds.outcomes.items())
    not_run = [f"{case.label}: {line}" for case, of_case in gaps for line in sentences.not_run(of_case, verbose)]
    unused = ((case, item.unused_package) for case, item in builds.outcomes.items() if isinstance(item, Build))
    not_run += [f"{case.label} guards nothing: {sentences.unused_reason(name)}" for case, name in unused if name]
    impacts = {item.label: impact_of(item) for item in result.comparisons if item.changes}
    blocks = cause_blocks(changed, result.strict, most, impacts)
    return join(*blocks, sentences.failure_lines(builds, verbose), cut(not_run, 4 * most), ending)


def diff(result: Diff, verbose: bool) -> str:
    most, overview = most_items(verbose), Overview(result)
    ending = [overview.tally, *_notes(result, verbose)]
    ending += sentences.fix_lines(result.fix_commands.values(), most if verbose else 1)
    if result.accept:
        ending.append(f"If this is intended: {result.accept}")
    return join(
        [overview.impact, *overview.outputs],
        *_sections(overview, overview.sections, most),
        cut(overview.warnings(most), 4 * most),
        ending,
    )


def bisect(result: Bisection, verbose: bool) -> str:
    most, overview, reduction = most_items(verbose), Overview(result), result.reduction
    blocks = _sections(overview, (section for section in overview.sections if section.culprit), most)
    if reduction and reduction.text:
        size = f"{counted(reduction.layers, 'layer')}, in mode {reduction.case.mode}"
        blocks.append([f"{result.reduced_file} shows the change of {reduction.culprit.label} with {size}."])
    elif result.reduced_file:
        reason = reduction.reason if reduction else "no culprit is known"
        blocks.append([f"{result.reduced_file} is not written: {reason}."])
    warnings = cut(overview.warnings(most), 4 * most)
    return join(
        [overview.impact, *overview.outputs],
        *blocks,
        searches.affected_lines(overview.search, most),
        warnings,
        searches.nothing_found(result),
        [
            *_notes(result.ends, verbose),
            *sentences.fix_lines(result.ends.fix_commands.values(), most if verbose else 1),
        ],
    )


def fuzz(result: Fuzzing, verbose: bool) -> str:
    most, tried, blocks = most_items(verbose), result.comparisons, []
    for find in result.finds:
        first, *others = cause_blocks([(f"{find.file} ({find.mode})", find.changes)], result.strict, most)
        first.append(f"    {counted(find.layers, 'layer')}; seen in {counted(find.networks, 'network')}")
        blocks += [first, *others]
    sides = [side for item in tried for side in (item.before, item.after)]
    failures = [sentences.failure_line("a network", side, verbose) for side in sides if isinstance(side, Unfinished)]
    ends = f"From {result.good.label} to {result.bad.label}, with seed {result.seed}"
    found = f"{counted(len(result.finds), 'cause')} in {counted(len(tried), 'network')}"
    ending = [f"{ends}: {found}, of which {result.built} built at both."]
    if partial := sum(item.status == "partial" for item in tried):
        ending.append(f"{counted(partial, 'network')} had layers that were not run.")
    if result.favoured:
        ending.append(f"Tried more often, as their code differs: {listing(result.favoured, 2 * most)}.")
    if not result.finds:
        ending += sentences.values_note(item.case for item in tried)
    return join(*blocks, cut(failures, most), ending)


def upgrade(result: Upgrade, verbose: bool) -> str:
    most, builds = most_items(verbose), result.builds
    blocks = [_case_upgrade(item, builds.outcomes[item.case], result.strict, most) for item in result.cases]
    omitted = ((item.case.label, step.comparison.not_exercised) for item in result.cases for step in item.steps[-1:])
    return join(
        *blocks,
        [
            *sentences.not_exercised(omitted, verbose),
            *sentences.values_note(builds.outcomes),
            *sentences.left_out_lines(builds.left_out, most),
            *cut([f"To raise it and keep the model: {command}" for command in result.fix_commands.values()], most),
        ],
    )


def _case_upgrade(item: CaseUpgrade, start: Build | Unfinished, strict: bool, most: int) -> Iterator[str]:
    if item.version is None:
        yield sentences.failure_line(item.case.label, start, most == EVERY_ITEM)
        return
    yield f"{item.case.label} has behavior_version {item.version}{'' if item.steps else ', the newest'}"
    # Steps that change nothing, or that fail in the same way, share a line.
    for ((effect, *details), _), group in itertools.groupby(
        item.steps, lambda step: (list(_step(step, strict, most)), step.base if step.comparison.changes else None)
    ):
        steps = list(group)
        first = steps[0].version - 1 if steps[0].effect == "rejected" else steps[0].base
        yield from (f"  {line}" for line in (f"{first} to {steps[-1].version}: {effect}", *details))


def _step(step: VersionStep, strict: bool, most: int) -> Iterator[str]:
    item, whole = step.comparison, most == EVERY_ITEM
    if isinstance(item.after, Unfinished):
        yield f"not checked: {brief(item.after.reason, whole)}"
    elif item.after and item.after.snapshot.failure:
        yield f"rejected: {brief(str(item.after.snapshot.failure), whole)}"
    else:
        words = {
            "unaffected": _harmless(item.changes) if item.changes else "unaffected",
            "partial": "not all layers were run",
        }
        yield words.get(step.effect, step.effect) + (f"; {impact_of(item)}" if step.effect == "changes" else "")
        for (finding,) in group_causes([("", item.changes)], strict):
            yield from finding_lines(finding, most, strict)
        yield from (f" {line}" for line in sentences.not_run(item.gaps, whole))


def _harmless(changes: list[Change]) -> str:
    return "only notices" if all(change.level == "notice" for change in changes) else "changes without an impact"


def _sections(overview: Overview, sections: Iterable[Section], most: int) -> list[Iterable[str]]:
    blocks: list[Iterable[str]] = []
    for section in sections:
        if blocks:
            blocks.append(["-" * 72])
        blocks += group_blocks(section.groups, section.strict, most, with_impacts=not overview.has_one_impact)
        if section.culprit:
            blocks.append(searches.culprit_lines(section.culprit, most, with_url=True))
    return blocks


def _notes(result: Diff, verbose: bool) -> Iterator[str]:
    yield from sentences.caveats(result, verbose)
    yield from sentences.passed_over(result.left_out, most_items(verbose))
    yield from sentences.stand_ins(item.after for item in result.comparisons)
