"""The text of causes: a block of lines for each case that has them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from shapeguard.core.change import Change
from shapeguard.report.causes import Finding, group_causes, groups_that_count, one_line_each
from shapeguard.report.plain import EVERY_ITEM, counted, cut, listing


def cause_blocks(
    cases: Iterable[tuple[str, Sequence[Change]]], strict: bool, most: int, impacts: Mapping[str, str] | None = None
) -> list[list[str]]:
    return group_blocks(group_causes(cases, strict, impacts), strict, most)


def group_blocks(groups: list[list[Finding]], strict: bool, most: int, with_impacts: bool = True) -> list[list[str]]:
    """Return a block for the first findings of each group, and one for its others.

    Notices are shown if they count or are all there is.
    """
    shown, in_full, blocks = groups_that_count(groups, strict) or groups[:most], max(most - 2, 1), []
    for group in shown:
        for finding in group[:in_full]:
            impact = f": {finding.impact}" if with_impacts and finding.impact else ""
            blocks.append([finding.cases[0] + impact, *finding_lines(finding, most, strict)])
        if group[in_full:]:
            heading, lines = one_line_each(group[in_full:])
            blocks.append([heading, *(f"  {line}" for line in cut(lines, most))])
    if hidden := _count(groups) - _count(shown):
        blocks.append([f"Not shown: {counted(hidden, 'notice')}, which --strict shows and counts."])
    return blocks


def finding_lines(finding: Finding, most: int, strict: bool) -> Iterator[str]:
    """Describe the first cause, list the others, and name the further cases."""
    cause, folds = finding.causes[0], most != EVERY_ITEM
    notice = " (a notice: it counts only with --strict)" if cause.is_notice and not strict else ""
    checkpoints, sides = cause.checkpoints and cause.checkpoints.text(max(most - 2, 1)), cause.sides(whole=not folds)
    # A rename takes one line.
    yield f"  {cause.subject}: {cause.headline}{notice}" + ("" if sides else f"; {checkpoints}")
    for before, after, part in sides[:most]:
        yield from [f"    {part}"] if part else []
        yield f"      before  {before}"
        yield f"      after   {after}"
    yield from (f"    {line}" for line in cause.details)
    if followers := cause.followers:
        verb = "follows" if len(followers) == 1 else "follow"
        names = listing(cause.folded_followers if folds else followers, most)
        yield f"    {counted(len(followers), 'layer')} {verb}: {names}"
    if checkpoints and sides:
        yield f"    {checkpoints}"
    if others := len(finding.causes) - 1:
        yield f"    the same kind of change in {counted(others, 'more layer')}:"
        yield from (f"      {line}" for line in cut(finding.others(folds), most))
    if cases := finding.cases[1:]:
        yield f"    all of this also holds for {listing(cases, most)}"


def _count(groups: list[list[Finding]]) -> int:
    return sum(len(finding.causes) * len(finding.cases) for group in groups for finding in group)
