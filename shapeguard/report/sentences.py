"""Writes the sentences around the changes, which all formats for people share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from shapeguard.core.case import Case
from shapeguard.core.comparison import Comparison, Gap, is_built, layers_of
from shapeguard.core.results import Builds, Diff, LeftOut
from shapeguard.probe.protocol.messages import Build, Unfinished, subject_of
from shapeguard.report.errors import brief
from shapeguard.report.folding import folded
from shapeguard.report.plain import counted, cut, listing, most_items

FIX_LEAD = "To keep the old model:"
VERBOSE_HINT = " -v lists all."
_MOST_PHRASES = 5


def failure_line(label: str, outcome: Build | Unfinished, whole: bool = False) -> str:
    """Say why a case did not build. Here and below, errors are shortened unless `whole`."""
    if isinstance(outcome, Unfinished):
        return f"{label} was not checked: {error_of(outcome, whole)}"
    return f"{label} does not build: {f'line {outcome.line}, ' if outcome.line else ''}{error_of(outcome, whole)}"


def failure_lines(builds: Builds, whole: bool) -> list[str]:
    return [failure_line(case.label, item, whole) for case, item in builds.outcomes.items() if not is_built(item)]


def error_of(outcome: Build | Unfinished | None, whole: bool = True) -> str | None:
    if isinstance(outcome, Unfinished):
        return brief(outcome.reason, whole)
    if outcome is None or not outcome.snapshot.failure:
        return None
    return brief(str(outcome.snapshot.failure), whole) + (f" ({outcome.hint})" if outcome.hint else "")


def not_compared(item: Comparison, whole: bool = False) -> Iterator[str]:
    """Say why a case, or some of its layers, were not compared."""
    sides = [side for side in (item.after, item.before) if side and not is_built(side)]
    if item.status == "new":
        yield f"{item.label} has no golden"
    elif item.status == "missing":
        yield f"{item.label} has a golden, but the config is gone"
    elif item.status in ("unfinished", "unbuildable"):
        side = next((side for side in sides if isinstance(side, Unfinished)), sides[0])
        is_old = item.base_config and side is not item.after
        yield failure_line(f"{item.base_config} ({item.mode})" if is_old else item.label, side, whole)
    elif item.unused_package:
        yield f"{item.label} was not checked: {unused_reason(item.unused_package)}"
    yield from (f"{item.label}: {line}" for line in not_run(item.gaps, whole))


def unused_reason(package: str) -> str:
    return f"it never imports {package}, whose revisions are compared"


def gaps_of(outcome: Build | Unfinished) -> list[Gap]:
    gaps = [Gap(layer.name, str(layer.not_run)) for layer in layers_of(outcome) if layer.not_run]
    return [*gaps, *vacuous(outcome)]


def vacuous(outcome: Build | Unfinished) -> list[Gap]:
    reasons = outcome.snapshot.run.vacuous if isinstance(outcome, Build) and outcome.snapshot.run else None
    return [Gap(name, reason) for name, reason in (reasons or {}).items()]


def not_run(gaps: Iterable[Gap], whole: bool = False) -> Iterator[str]:
    """Name the layers that were not run, in one line for each reason."""
    by_reason = defaultdict(list)
    for gap in gaps:
        by_reason[gap.reason].append(gap.layer)
    return (f"not run: {listing(folded(names), 5)} ({brief(reason, whole)})" for reason, names in by_reason.items())


def not_exercised(cases: Iterable[tuple[str, Iterable[str]]], verbose: bool, first: Iterable[str] = ()) -> list[str]:
    """Say what the runs of the labelled cases left out, the most common first. It is one line unless `verbose`."""
    listed, phrases = [(label, list(texts)) for label, texts in cases], list(first)
    every = {text for _, texts in listed for text in texts}
    # Cases that differ only in the details share a phrase without them.
    varying = {subject for subject, count in Counter(map(subject_of, every)).items() if count > 1 and not verbose}
    listed = [
        (label, [subject_of(text) if subject_of(text) in varying else text for text in texts])
        for label, texts in listed
    ]
    for text, names in by_text(listed):
        where = listing(names, len(names)) if verbose or len(names) == 1 else counted(len(names), "case")
        phrases.append(text if len(names) == len(listed) else f"{text}, in {where}")
    if verbose or not phrases:
        return ["Not exercised:", *(f"  {phrase}" for phrase in phrases)] if phrases else []
    shortened = list(map(brief, phrases))
    is_cut = varying or shortened[:_MOST_PHRASES] != phrases
    return [f"Not exercised: {listing(shortened, _MOST_PHRASES, '; ')}.{VERBOSE_HINT if is_cut else ''}"]


def by_text(cases: Iterable[tuple[str, Iterable[str]]]) -> list[tuple[str, list[str]]]:
    """Return each text with the labels of the cases that have it, the most common first."""
    labels: dict[str, list[str]] = defaultdict(list)
    for label, texts in cases:
        for text in texts:
            labels[text].append(label)
    return sorted(labels.items(), key=lambda item: -len(item[1]))


def code_not_run(diff: Diff, most: int) -> list[str]:
    """Return a phrase for the changed lines that no case ran, if there are any."""
    places = list(map(str, diff.code_not_run))
    return [f"changed lines that no case ran: {listing(places, most)}"] if places else []


def fix_lines(commands: Iterable[str], most: int) -> list[str]:
    return cut([f"{FIX_LEAD} {command}" for command in commands], most)


def values_note(cases: Iterable[Case | None]) -> Iterator[str]:
    """Say so if some of these cases, in which nothing was found, were not run."""
    run = [bool(case.values) for case in cases if case]
    if not all(run):
        some = f" in {counted(run.count(False), 'case')}" if any(run) else ""
        yield f"Values and sequence lengths were not compared{some}; --values does that."


def remarks(left_out: LeftOut) -> Iterator[str]:
    if left_out.no_framework:
        skipped = f"Skipped {len(left_out.no_framework)} built-in configs, whose library is absent"
        yield f"{skipped}. To add them: {left_out.install_command}"
    if labels := [case.label for case in left_out.other_modes]:
        yield f"Not compared, as the golden has only other modes: {listing(labels, 3)}."
    if left_out.model_files:
        yield f"Left out, as they are model files: {listing(left_out.model_files, 3)}."
    if left_out.newer_builtins:
        yield f"Not compared, as they are newer than the goldens: {counted(left_out.newer_builtins, 'built-in case')}."


def passed_over(left_out: LeftOut, most: int) -> Iterator[str]:
    if files := left_out.no_network:
        yield f"Passed over {counted(len(files), 'file')} with no network: {listing(files, most)}."


def left_out_lines(left_out: LeftOut, most: int) -> list[str]:
    return [*passed_over(left_out, most), *remarks(left_out)]


def unused_packages(diff: Diff) -> Iterator[str]:
    for name in diff.unused_packages:
        yield f"No case imports {name}, so its revisions were not tested. --package can correct its name."


def caveats(diff: Diff, verbose: bool = False) -> Iterator[str]:
    yield from remarks(diff.left_out)
    yield from unused_packages(diff)
    for text, names in by_text((item.label, item.golden_notes) for item in diff.comparisons):
        yield f"{names[0] if len(names) == 1 else counted(len(names), 'case')}: {text}"
    most, same = most_items(verbose), diff.having("same")
    if labels := [
        item.label for item in same if diff.selection.impact and any(map(diff.selection.counts, item.changes))
    ]:
        yield f"Not counted, as they have no impact: the changes in {listing(labels, most)}."
    if labels := [item.label for item in diff.comparisons if item.in_float64]:
        yield f"Judged by a run in float64, as rounding alone makes numbers differ: {listing(labels, most)}."
    if diff.moves:
        yield f"Between the two revisions, these distributions differ: {listing(list(map(str, diff.moves)), 2 * most)}."
    omitted = ((item.label, item.not_exercised) for item in diff.comparisons)
    yield from not_exercised(omitted, verbose, code_not_run(diff, most - 2))
    yield from values_note(item.case for item in same)
    if diff.to_add_values:
        yield f"--values needs goldens that have values. To add them: {diff.to_add_values}"
    if diff.assumed_clone and (diff.accept or diff.fix_commands or diff.to_add_values):
        yield f"The commands in this report need a clone of RETURNN in {diff.assumed_clone} that is up to date."
    versions, recorded = diff.revision.versions, (origin.environment for origin in diff.origins.values())
    others = {_named(item) for item in recorded if any(versions.get(name, item[name]) != item[name] for name in item)}
    if others:
        yield f"The goldens were recorded with {' and with '.join(sorted(others))}. This is {_named(versions)}."


def _named(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))


def stand_ins(outcomes: Iterable[Build | Unfinished | None]) -> Iterator[str]:
    if used := Counter(name for outcome in outcomes if isinstance(outcome, Build) for name in outcome.stand_ins):
        uses = (f"{name} in {counted(number, 'case')}" for name, number in sorted(used.items()))
        yield f"Stand-ins: {', '.join(uses)}."
