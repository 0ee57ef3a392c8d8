"""The text of `fix`. It ends with the diff, so `patch` can read it whole."""

import re
from collections import defaultdict
from collections.abc import Iterator

from shapeguard.core.comparison import is_built
from shapeguard.core.edits import ArgumentEdit, Edit, SettingEdit
from shapeguard.core.fix import Fix
from shapeguard.report import sentences
from shapeguard.report.formats.text.causes import cause_blocks
from shapeguard.report.impact import CaseImpact, impact_line, impact_of
from shapeguard.report.plain import EVERY_ITEM, counted, cut, join, listing, most_items, printable, without_commands


def fix(result: Fix, verbose: bool) -> str:
    most = most_items(verbose)
    summary = join(_headlines(result), _edits(result, most), *_remaining(result, most), _notes(result, verbose))
    if result.out or not result.diff:
        return summary
    # Tabs and line endings stay, or the diff would not apply.
    diff = re.sub(r"(?!\r\n)[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda match: printable(match[0]), result.diff)
    return f"{summary}\n\n{without_commands(diff)}".removesuffix("\n")


def _headlines(result: Fix) -> Iterator[str]:
    config, base, version = result.config, result.base.label, result.behavior_version
    at = f"at {result.revision.label}"
    if result.wanted_version and version is not None:
        at += f" with behavior_version {version}"
    edits = f", with {counted(len(result.edits), 'edit')}" if result.edits else ""
    if result.remaining:
        state = "Partly fixed" if result.edits else "Not fixed"
    else:
        state = "Not fully verified" if result.not_compared else "Fixed" if result.edits else "Nothing to do"
    yield f"{state}{edits}: {config} {at}, against the original at {base}."
    if result.moved_from:
        yield f"An earlier fix has moved it from {result.moved_from.label} to {base}, so that is its base now."
    if result.comparisons:
        yield f"Impact: {impact_line(CaseImpact(item.impact, item.changes) for item in result.comparisons)}."


def _subject(edit: Edit) -> str:
    if isinstance(edit, SettingEdit):
        return edit.name
    return f"{edit.function} ({edit.name})" if isinstance(edit, ArgumentEdit) else edit.layer


def _edits(result: Fix, most: int) -> Iterator[str]:
    by_reason = defaultdict(list)
    for edit in (edit for edit in result.edits if edit.reason):
        by_reason[edit.reason].append(_subject(edit))
    return (f"{listing(list(dict.fromkeys(names)), most)}: {reason}" for reason, names in by_reason.items())


def _remaining(result: Fix, most: int) -> Iterator[list[str]]:
    labelled = [(item.case.label_with_epoch if item.case else item.label, item) for item in result.remaining]
    version = f" for behavior_version {result.blocking_version}" if result.blocking_version else ""
    if labelled:
        yield [f"What remains{version}:"]
    changed = [(label, item.changes) for label, item in labelled if item.changes]
    impacts = {label: impact_of(item) for label, item in labelled if is_built(item.after)}
    yield from cause_blocks(changed, False, most, impacts)
    gaps = (
        line
        for item in (*result.remaining, *result.not_compared)
        for line in sentences.not_compared(item, most == EVERY_ITEM)
    )
    yield cut(list(dict.fromkeys(gaps)), 4 * most)
    yield cut(list(_advice(result)), 2 * most)


def _advice(result: Fix) -> Iterator[str]:
    if result.advice:
        yield result.advice
    for edit in result.elsewhere:
        yield f"In {edit.file}, line {edit.line}, try passing {edit.name}={edit.new} to {edit.function}: {edit.reason}."
    could_be_raised = result.wanted_version and result.behavior_version not in (None, result.wanted_version)
    if could_be_raised and not result.blocking_version:
        yield "To accept this and raise behavior_version from here, leave out --base."


def _notes(result: Fix, verbose: bool) -> Iterator[str]:
    most = most_items(verbose)
    if result.comparisons:
        cases = [item.case for item in result.comparisons if item.case]
        yield f"Run with values: {listing([case.mode_with_epoch for case in cases], most)}."
    if result.comparisons and result.structure_only:
        names = listing([case.mode_with_epoch for case in result.structure_only], most)
        yield f"Compared in structure, as they have no further sort of layer or edit: {names}."
    yield from sentences.not_exercised([(result.config, result.not_exercised)], verbose)
    yield from sentences.stand_ins(item.after for item in result.comparisons)
    if result.out:
        yield f"Written to {result.out}."
    elif result.edits:
        yield "Nothing is written. --out FILE does that, also in place."
