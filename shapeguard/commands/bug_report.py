"""What a bug report needs beyond the culprit: a reduced config, the patch, and the log of the search."""

from dataclasses import dataclass

from shapeguard.commands.diff import Diff
from shapeguard.commands.session import Session
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Culprit, Reduction
from shapeguard.core.revision import RETURNN, Revision
from shapeguard.returnn import hunks
from shapeguard.returnn.reducer.reduce import reduce

_UPSTREAM = "https://github.com/rwth-i6/returnn"


@dataclass(frozen=True)
class Patch:
    hunks: str
    """Those that touch the classes of the layers in which changes arise."""
    files: list[str]
    """All that differ."""
    link: str | None


def reduced(
    session: Session, good: Revision, ends: Diff, culprits: list[Culprit], selection: Selection
) -> Reduction | None:
    """For the first cause of the first culprit that is known exactly, if there is one."""
    culprit = next((item for item in culprits if item.is_exact), None)
    if culprit is None:
        return None
    found = [(case, change) for case, changes in culprit.changes.items() for change in changes if not change.caused_by]
    case, change = min(found, key=lambda item: (not selection.counts(item[1]), item[1].level == "notice"))
    stretches = [(culprit.before, culprit.after)]
    at_ends = {other.key for item in ends.comparisons if item.case == case for other in item.changes}
    if change.key in at_ends:
        stretches.append((good, ends.revision))
    return reduce(session.runner, case, change, stretches, session.cache / "drafts", selection.tolerance)


def patch(session: Session, culprit: Culprit) -> Patch:
    sources = session.resolver
    before, after = sources.folder(culprit.before), sources.folder(culprit.after)
    causes = (change for changes in culprit.changes.values() for change in changes if not change.caused_by)
    classes = {change.layer_class for change in causes if change.layer_class}
    repository = sources.workspace.repository
    home = repository.web_address() if repository and not culprit.after.release else None
    old, new = culprit.commits[culprit.before], culprit.commits[culprit.after]
    link = None
    if culprit.after.kind != "worktree" and old and new and (home or culprit.after.package.name == RETURNN):
        one_commit = culprit.is_exact and not culprit.after.release
        link = (home or _UPSTREAM) + (f"/commit/{new}" if one_commit else f"/compare/{old}...{new}")
    return Patch(hunks.hunks(before, after, classes), hunks.changed_files(before, after), link)


def replay_log(culprits: list[Culprit], first_parent: bool) -> str | None:
    """The search for the first culprit that is a commit, as `git bisect log` would print it."""
    culprit = next((item for item in culprits if item.after.kind == "commit"), None)
    if culprit is None:
        return None
    verdicts = culprit.verdicts or [("bad", culprit.after), ("good", culprit.before)]
    lines = [f"git bisect {verdict} {revision.commit}" for verdict, revision in verdicts if revision.kind == "commit"]
    return "\n".join(["git bisect start" + " '--first-parent'" * first_parent, *lines]) + "\n"
