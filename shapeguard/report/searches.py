"""Writes the sentences about a search: its culprits, and what it could not test."""

import itertools
from collections.abc import Iterator

from packaging.version import Version

from shapeguard.core.case import Case
from shapeguard.core.comparison import Culprit, SearchResult
from shapeguard.core.results import Bisection
from shapeguard.core.revision import Revision
from shapeguard.report.errors import brief
from shapeguard.report.plain import counted, listing
from shapeguard.report.sentences import by_text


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


def name_of(culprit: Culprit) -> str:
    """Return a culprit's short name."""
    first, last = (item.label for item in (culprit.candidates[0], culprit.after))
    return last if culprit.is_exact else f"the change between {first} and {last}"


def culprit_lines(culprit: Culprit, most: int, with_url: bool = False) -> Iterator[str]:
    """Name the culprit in a first line, and give details in further ones."""
    undoes, only_undoes = _undoes(culprit, most), _only_undoes(culprit)
    if not culprit.is_exact:
        yield from _range_lines(culprit, undoes if only_undoes else "", most)
    elif only_undoes:
        yield f"{culprit.after.label} {undoes}"
        yield f"  {title(culprit.after)}"
    else:
        yield f"First changed in {title(culprit.after)}"
    if with_url and culprit.is_exact and culprit.after.url:
        yield f"  {culprit.after.url}"
    if undoes and not only_undoes:
        yield f"  It also {undoes}."
    if culprit.after.kind == "pins" or culprit.after.is_library_release:
        yield from _previous_release(culprit)
    elif culprit.after.release:
        old, new = (culprit.commits[revision] for revision in (culprit.before, culprit.after))
        yield (
            f"  {culprit.after.release} is commit {(new or 'unknown')[:9]}; "
            f"the {_release_before(culprit)}, {culprit.before.release}, is commit {(old or 'unknown')[:9]}."
        )
        if culprit.commit_command:
            yield f"  To find the commit, with a clone of RETURNN: {culprit.commit_command}"
    if labels := [str(item.release) for item in culprit.yanked]:
        yield f"  It may have come with {listing(labels, most)}, which the search left out as yanked."
    if culprit.dependencies:
        yield from _dependency_lines(culprit, most)
    if culprit.on_good_branch:
        yield "  That is on GOOD's branch: BAD differs because it lacks this change."


def _range_lines(culprit: Culprit, undoes: str, most: int) -> Iterator[str]:
    count, shown = len(culprit.candidates), culprit.candidates[-4 * most :]
    if culprit.is_drift:
        yield f"A drift over {count} revisions, none of which makes this change by itself:"
    else:
        which = f"One of {count} revisions {undoes}" if undoes else f"First changed in one of {count} revisions"
        yield f"{which}; all but the last cannot be tested:"
    if len(shown) < count:
        yield f"  {count - len(shown)} from {culprit.candidates[0].label} on, and"
    yield from (f"  {title(revision)}" for revision in shown)


def _undoes(culprit: Culprit, most: int) -> str:
    """Return a phrase such as "undoes 2ff056de3", or nothing."""
    names: dict[str, list[str]] = {"undoes": [], "partly undoes": []}
    for earlier in culprit.undoes:
        whole = {item.case for item in culprit.undoings if item.earlier is earlier and item.is_whole}
        names["undoes" if whole >= earlier.changes.keys() else "partly undoes"].append(name_of(earlier))
    return ", and ".join(f"{verb} {listing(own, max(most, 3), ' and ')}" for verb, own in names.items() if own)


def _only_undoes(culprit: Culprit) -> bool:
    undone = {(item.case, key) for item in culprit.undoings for key in item.causes}
    causes = ((case, change) for case, changes in culprit.changes.items() for change in changes if not change.caused_by)
    return bool(undone) and all((case, change.key) in undone or change.level == "notice" for case, change in causes)


def affected_lines(search: SearchResult, most: int) -> Iterator[str]:
    """Name the stretches of a scan whose revisions have a change."""
    affected, untested = set(search.affected), set(search.untested)
    tested = [revision for revision in search.scanned if revision not in untested]
    stretches = (list(run) for is_affected, run in itertools.groupby(tested, affected.__contains__) if is_affected)
    if names := [f"{run[0].label} to {run[-1].label}" if run[1:] else run[0].label for run in stretches]:
        count = f"{len(affected)} of the {counted(len(search.scanned), 'revision')} scanned"
        unknown = len(search.scanned) - len(tested)
        maybe = f" Of {unknown} that could not be tested, this is unknown." if unknown else ""
        yield f"{count} {'is' if len(affected) == 1 else 'are'} affected: {listing(names, most)}.{maybe}"


def _release_before(culprit: Culprit) -> str:
    return "release before" if culprit.is_exact else "last tested release before"


def _previous_release(culprit: Culprit) -> Iterator[str]:
    previous, release = culprit.previous_release, culprit.after.release
    if not (previous and release):
        yield f"  It was {previous or 'absent'} before."
    elif not culprit.are_releases_searched:
        yield f"  It was {previous} before. The releases in between were not tried: no index has such builds."
    elif Version(previous) > Version(release):
        yield f"  That is a step down, which undoes a change of the next release, {previous}."
    else:
        yield f"  The {_release_before(culprit)} it is {previous}."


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


def untraced(search: SearchResult, case: Case | None) -> Iterator[str]:
    """Say why a case's changes have no culprit."""
    if case in search.flaky:
        flaky = f"{case.label} is flaky: it builds to different snapshots at {search.flaky[case].label}"
        yield f"{flaky}, so no commit is blamed for it. Make the config deterministic."
    if case in search.unconfirmed:
        yield f"{case.label} {search.unconfirmed[case]}"


def untested(search: SearchResult, most: int, whole: bool = False) -> Iterator[str]:
    for reason, labels in by_text((revision.label, [reason]) for revision, reason in search.reasons.items()):
        yield f"Not tested: {listing(labels, most)} ({brief(reason, whole)})."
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
