"""Writes the sentences around the changes, which all formats for people share."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from packaging.version import Version

from shapeguard.core.case import Case
from shapeguard.core.comparison import Comparison, Culprit, Gap, SearchResult, Status, is_built, layers_of
from shapeguard.core.results import Bisection, Builds, Diff, LeftOut
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build, Unfinished, subject_of
from shapeguard.report.folding import folded
from shapeguard.report.plain import counted, listing, most_items

STATUSES: dict[Status, str] = {
    "changed": "changed",
    "same": "unchanged",
    "new": "without a golden",
    "missing": "without a config",
    "partial": "not fully compared",
    "unbuildable": "does not build",
    "unfinished": "not finished",
}
_MOST_PHRASES = 5
_LONGEST_PHRASE = 240


def failure_line(label: str, outcome: Build | Unfinished) -> str:
    """Say why a case did not build."""
    if isinstance(outcome, Unfinished):
        return f"{label} was not checked: {outcome.reason}"
    return f"{label} does not build: {f'line {outcome.line}, ' if outcome.line else ''}{error_of(outcome)}"


def failure_lines(builds: Builds) -> list[str]:
    return [failure_line(case.label, outcome) for case, outcome in builds.outcomes.items() if not is_built(outcome)]


def error_of(outcome: Build | Unfinished | None) -> str | None:
    if isinstance(outcome, Unfinished):
        return outcome.reason
    if outcome is None or not outcome.snapshot.failure:
        return None
    return f"{outcome.snapshot.failure} ({outcome.hint})" if outcome.hint else str(outcome.snapshot.failure)


def not_compared(item: Comparison) -> Iterator[str]:
    """Say why a case, or some of its layers, were not compared."""
    sides = [side for side in (item.after, item.before) if side and not is_built(side)]
    if item.status == "new":
        yield f"{item.label} has no golden"
    elif item.status == "missing":
        yield f"{item.label} has a golden, but the config is gone"
    elif item.status in ("unfinished", "unbuildable"):
        side = next((side for side in sides if isinstance(side, Unfinished)), sides[0])
        is_old = item.base_config and side is not item.after
        yield failure_line(f"{item.base_config} ({item.mode})" if is_old else item.label, side)
    elif item.unused_package:
        yield f"{item.label} was not checked: {unused_reason(item.unused_package)}"
    yield from (f"{item.label}: {line}" for line in not_run(item.gaps))


def unused_reason(package: str) -> str:
    return f"it never imports {package}, whose revisions are compared"


def gaps_of(outcome: Build | Unfinished) -> list[Gap]:
    gaps = [Gap(layer.name, str(layer.not_run)) for layer in layers_of(outcome) if layer.not_run]
    return [*gaps, *vacuous(outcome)]


def vacuous(outcome: Build | Unfinished) -> list[Gap]:
    reasons = outcome.snapshot.run.vacuous if isinstance(outcome, Build) and outcome.snapshot.run else None
    return [Gap(name, reason) for name, reason in (reasons or {}).items()]


def not_run(gaps: Iterable[Gap]) -> Iterator[str]:
    """Name the layers that were not run, in one line for each reason."""
    by_reason = defaultdict(list)
    for gap in gaps:
        by_reason[gap.reason].append(gap.layer)
    return (f"not run: {listing(folded(names), 5)} ({reason})" for reason, names in by_reason.items())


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
    for text, names in _by_text(listed):
        where = listing(names, len(names)) if verbose or len(names) == 1 else counted(len(names), "case")
        phrases.append(text if len(names) == len(listed) else f"{text}, in {where}")
    if verbose or not phrases:
        return ["Not exercised:", *(f"  {phrase}" for phrase in phrases)] if phrases else []
    shortened = [textwrap.shorten(phrase, _LONGEST_PHRASE, placeholder=" ...") for phrase in phrases]
    is_cut = varying or shortened[:_MOST_PHRASES] != phrases
    return [f"Not exercised: {listing(shortened, _MOST_PHRASES, '; ')}.{' -v lists all.' if is_cut else ''}"]


def _by_text(cases: Iterable[tuple[str, Iterable[str]]]) -> list[tuple[str, list[str]]]:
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


def values_note(cases: Iterable[Case | None]) -> Iterator[str]:
    """Say so if some of the cases were not run."""
    run = [bool(case.values) for case in cases if case]
    if not all(run):
        some = f" in {counted(run.count(False), 'case')}" if any(run) else ""
        yield f"Values and sequence lengths were not compared{some}; --values does that."


def status_count(items: list[Comparison]) -> str:
    """Count cases that all have the same status."""
    if items[0].status != "unbuildable":
        return f"{len(items)} {STATUSES[items[0].status]}"
    where = "one side or both" if any(item.builds_on_one_side for item in items) else "either side"
    return f"{len(items)} {'does' if len(items) == 1 else 'do'} not build on {where}"


def tally(diff: Diff) -> str:
    base = diff.base.label if isinstance(diff.base, Revision) else f"the goldens in {diff.base}"
    parts = ", ".join(status_count(items) for status in STATUSES if (items := diff.having(status)))
    ends = f"{base} to {diff.revision.label}"
    if first := next((item for item in diff.comparisons if item.base_config), None):
        where = "" if diff.base == diff.revision else f" at {base}"
        ends = f"{first.base_config}{where} to {first.config} at {diff.revision.label}"
    return f"From {ends}, of {counted(len(diff.comparisons), 'case')}: {parts}."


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
    for text, names in _by_text((item.label, item.golden_notes) for item in diff.comparisons):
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
    if not diff.having("changed"):
        yield from values_note(item.case for item in diff.having("same"))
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


def title(revision: Revision) -> str:
    if revision.kind == "commit":
        return f"{revision.label} ({revision.date}) {revision.subject}"
    if revision.kind == "pins" or revision.is_library_release:
        name = revision.distribution
        return f"{name} {revision.release}" if revision.release else f"the removal of {name}"
    if revision.kind in ("worktree", "installed"):
        return f"the uncommitted edits in {revision.label}"
    if revision.is_environment:
        return f"the rest of {revision.label}: its interpreter, a package that it lacks, or another build of one"
    return f"release {revision.release}" if revision.release else revision.label


def culprit_lines(culprit: Culprit, most: int) -> Iterator[str]:
    """Name the culprit in a first line, and give details in further ones."""
    if culprit.is_exact:
        yield f"First changed in {title(culprit.after)}"
    else:
        if culprit.is_drift:
            yield f"A drift over {len(culprit.candidates)} revisions, none of which makes this change by itself:"
        else:
            yield f"First changed in one of {len(culprit.candidates)} revisions; all but the last cannot be tested:"
        shown = culprit.candidates[-4 * most :]
        if len(shown) < len(culprit.candidates):
            yield f"  {len(culprit.candidates) - len(shown)} from {culprit.candidates[0].label} on, and"
        yield from (f"  {title(revision)}" for revision in shown)
    if culprit.after.kind == "pins" or culprit.after.is_library_release:
        yield from _previous_release(culprit)
    elif culprit.after.release:
        old, new = (culprit.commits[revision] for revision in (culprit.before, culprit.after))
        yield (
            f"  {culprit.after.release} is commit {(new or 'unknown')[:9]}; "
            f"the release before, {culprit.before.release}, is commit {(old or 'unknown')[:9]}."
        )
        if old and new:
            yield f"  To find the commit, bisect {old[:9]} {new[:9]} in a clone of RETURNN."
    if labels := [str(item.release) for item in culprit.yanked]:
        yield f"  It may have come with {listing(labels, most)}, which the search left out as yanked."
    if culprit.dependencies:
        yield from _dependency_lines(culprit, most)
    if culprit.on_good_branch:
        yield "  That is on GOOD's branch: BAD differs because it lacks this change."


def _previous_release(culprit: Culprit) -> Iterator[str]:
    previous, release = culprit.previous_release, culprit.after.release
    if not (previous and release):
        yield f"  It was {previous or 'absent'} before."
    elif not culprit.are_releases_searched:
        yield f"  It was {previous} before. The releases in between were not tried: no index has such builds."
    elif Version(previous) > Version(release):
        yield f"  That is a step down, which undoes a change of the next release, {previous}."
    else:
        yield f"  The release before it is {previous}."


def _dependency_lines(culprit: Culprit, most: int) -> Iterator[str]:
    name, moves = culprit.after.moved_name, culprit.dependencies
    yield f"  These moved with it: {listing(list(map(str, moves)), most)}."
    causes = [move.name for move in moves if move.is_cause]
    if not name or not culprit.is_exact:
        return
    if causes and culprit.by_itself:
        yield f"  A part of the change comes from {name} itself, and a part from {listing(causes, most)}."
    elif causes:
        yield f"  The change comes from {listing(causes, most)}: it shows with the old {name} too."
    elif culprit.by_itself:
        share = "The change" if all(move.is_cause is False for move in moves) else "At least a part of the change"
        yield f"  {share} comes from {name} itself: it shows without them too."
    elif all(move.is_cause is False for move in moves):
        alone = "it takes both" if culprit.by_itself is False else f"the new {name} cannot be tried without them"
        yield f"  They do not make the change by themselves, and {alone}."
    elif culprit.by_itself is False:
        yield f"  The new {name} does not make the change without them, and the old one cannot be tried with them."
    else:
        yield "  Which of them makes the change is unknown, as they cannot be tried apart."


def bisect_warnings(search: SearchResult, most: int) -> Iterator[str]:
    for case, revision in search.flaky.items():
        flaky = f"{case.label} is flaky: it builds to different snapshots at {revision.label}"
        yield f"{flaky}, so no commit is blamed for it. Make the config deterministic."
    yield from (f"{case.label} {why}" for case, why in search.unconfirmed.items())
    yield from untested(search, most)


def untested(search: SearchResult, most: int) -> Iterator[str]:
    for reason, labels in _by_text((revision.label, [reason]) for revision, reason in search.reasons.items()):
        yield f"Not tested: {listing(labels, most)} ({reason})."
    if labels := [revision.label for revision in search.untested if revision not in search.reasons]:
        yield f"{counted(len(labels), 'revision')} could not be tested: {listing(labels, most)}."


def nothing_found(result: Bisection) -> Iterator[str]:
    ends = result.ends
    if result.culprits or ends.having("changed"):
        return
    both, cases = f"{result.good.label} and {ends.revision.label}", counted(len(ends.having("same")), "case")
    if not ends.having("same"):
        yield "No case could be compared at both ends, so there is nothing to bisect."
    elif result.search.scanned:
        yield f"No tested revision between {both} changes the {cases} compared."
    else:
        notices = "There are notices, which --strict bisects. " if ends.changes else ""
        scan = "--scan finds changes that were undone between them."
        yield f"The ends agree: {both} do not differ in the {cases} compared. {notices}{scan}"
