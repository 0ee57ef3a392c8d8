"""Gathers what a bug report needs besides the culprit: a reduced config, the patch, a command, and git's log."""

import os
from dataclasses import replace

from shapeguard.commands.session import Session
from shapeguard.core.comparison import Culprit
from shapeguard.core.results import Bisection, BugReport, Reduction
from shapeguard.core.revision import RETURNN, UPSTREAM, Revision
from shapeguard.returnn import hunks
from shapeguard.returnn.reducer.reduce import Reducer
from shapeguard.revisions.hosts import commit_page
from shapeguard.settings.options import DiffArguments, command_line


def reduce_first_cause(session: Session, result: Bisection) -> Reduction | None:
    """Reduce the config that shows the first cause of the first culprit that is known exactly, if there is one."""
    culprit, selection = next((item for item in result.culprits if item.is_exact), None), result.ends.selection
    if culprit is None:
        return None
    found = [(case, change) for case, changes in culprit.changes.items() for change in changes if not change.caused_by]
    case, change = min(found, key=lambda item: (not selection.counts(item[1]), item[1].level == "notice"))
    if case.config.is_model_file:
        return Reduction(case, culprit.after, None, reason="a model file cannot be reduced")
    stretches = [(culprit.before, culprit.after)]
    if any(other.key == change.key for item in result.ends.comparisons if item.case == case for other in item.changes):
        stretches.append((result.good, result.ends.revision))
    return Reducer(session.runner, case, change, stretches, session.drafts, selection.tolerance).run()


def for_culprit(session: Session, result: Bisection, culprit: Culprit) -> BugReport:
    if culprit.before.is_environment or culprit.after.is_environment:
        return BugReport("", [], None, _command(session, result, culprit))
    before, after = map(session.resolver.folder, _parts(culprit))
    causes = (change for changes in culprit.changes.values() for change in changes if not change.caused_by)
    patch = hunks.hunks(before, after, {change.layer_class for change in causes if change.layer_class})
    files = hunks.changed_files(before, after)
    return BugReport(patch, files, _link(session, culprit), _command(session, result, culprit))


def _parts(culprit: Culprit) -> tuple[Revision, Revision]:
    """Return the revisions of the culprit's package before and after it."""
    return culprit.before.part_of(culprit.after.package.name), culprit.after.moved_part


def _link(session: Session, culprit: Culprit) -> str | None:
    before, after = _parts(culprit)
    repository = session.resolver.workspaces[after.package.name].repository
    home = repository.home_page if repository and not after.release else None
    old, new = map(session.resolver.commit_of, (before, after))
    if after.kind == "worktree" or not (old and new and (home or after.package.name == RETURNN)):
        return None
    home = home or UPSTREAM
    return commit_page(home, new) if culprit.is_exact and not after.release else f"{home}/compare/{old}...{new}"


def _command(session: Session, result: Bisection, culprit: Culprit) -> str:
    """Write the `diff` command that shows the culprit's change, on the reduced config if there is one."""
    case, reduction = next(iter(culprit.changes)), result.reduction
    config, overrides, epoch = case.config.name, dict(case.overrides), case.config.epoch
    if reduction and reduction.text and reduction.culprit == culprit.after and result.reduced_file:
        case, config, overrides, epoch = reduction.case, result.reduced_file.name, {}, None
        case = replace(case, checkpoint=None, inputs=None)
    checkpoint, inputs = (file and os.path.relpath(file.path) for file in (case.checkpoint, case.inputs))
    stated = replace(session.project.stated(session.given), checkpoint=checkpoint, inputs=inputs)
    options = replace(stated, modes=[case.mode], overrides=overrides, epoch=epoch, step=case.step, values=case.values)
    # A step between two environments has no name of its own.
    sides = (
        (result.good, result.ends.revision)
        if "pins" in (culprit.before.kind, culprit.after.kind)
        else (culprit.before, culprit.after)
    )
    base, rev, selection = sides[0].spec, sides[1].spec, result.ends.selection
    arguments = DiffArguments([config], base=base, rev=rev, strict=selection.strict, impact=selection.impact)
    return command_line(arguments, options)


def replay_log(culprits: list[Culprit], first_parent: bool) -> str | None:
    """Return the search for the first culprit that is a commit, as `git bisect log` would print it."""
    culprit = next((item for item in culprits if item.after.kind == "commit"), None)
    if culprit is None:
        return None
    verdicts = culprit.verdicts or [("bad", culprit.after), ("good", culprit.before)]
    parts = ((verdict, revision.part_of(culprit.after.package.name)) for verdict, revision in verdicts)
    lines = [f"git bisect {verdict} {part.commit}" for verdict, part in parts if part.kind == "commit"]
    return "\n".join(["git bisect start '--first-parent'" if first_parent else "git bisect start", *lines]) + "\n"
