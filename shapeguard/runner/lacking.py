"""Deals with builds that asked for files which a whole checkout has, and our copy of the package lacks."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from shapeguard.core.case import Case
from shapeguard.core.comparison import is_built
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build, Outcome, Unfinished, Untestable
from shapeguard.revisions import partial
from shapeguard.revisions.kinds import Workspace


class RevisionsGrew(Exception):
    """Revisions now hold more of the repository, so the command has to start again."""


def judged(
    workspaces: Mapping[str, Workspace], revision: Revision, outcomes: dict[Case, Outcome]
) -> dict[Case, Outcome]:
    """Return the outcomes. One that lacked a submodule, or took a module from the checkout instead, is no result."""
    parts = [(workspaces[part.package.name], part) for part in revision.each_part]
    if [part for workspace, part in parts if _include_what_was_lacking(workspace, part, outcomes)]:
        raise RevisionsGrew
    for workspace, part in parts:
        outcomes = {
            case: _with_submodules(part, _with_own_modules(workspace, part, outcome))
            for case, outcome in outcomes.items()
        }
    return outcomes


def _include_what_was_lacking(workspace: Workspace, revision: Revision, outcomes: dict[Case, Outcome]) -> bool:
    if not workspace.include(revision, {path for item in outcomes.values() for path in _looked_for(revision, item)}):
        return False
    if revision.package.is_partial:
        # An import stops at the first module that is missing. Its file names the others.
        importers = {Path(path) for item in outcomes.values() if isinstance(item, Build) for path in item.importers}
        for file in importers | {case.config.path for case in outcomes}:
            with contextlib.suppress(OSError):
                workspace.include(revision, partial.named_in(file.read_bytes(), workspace.package))
    return True


def _looked_for(revision: Revision, outcome: Outcome) -> list[str]:
    return [path for package, path in outcome.looked_for if package == revision.package.name]


def _with_own_modules(workspace: Workspace, revision: Revision, outcome: Outcome) -> Outcome:
    if not (isinstance(outcome, Build) and outcome.borrowed and revision.kind == "commit" and workspace.repository):
        return outcome
    top, files = workspace.repository.top, (Path(path).resolve() for path in outcome.borrowed)
    paths = [str(file.relative_to(top)) for file in files if file.is_relative_to(top)]
    if paths and (differing := workspace.repository.differing(revision.spec, paths)):
        reason = f"{workspace.package} imports {top / differing[0]} from your checkout"
        return Unfinished(f"{reason}, and {revision.label} does not have that file as it is there")
    return outcome


def _with_submodules(revision: Revision, outcome: Outcome) -> Outcome:
    if isinstance(outcome, Unfinished):
        return outcome
    for submodule in revision.package.absent:
        if any(f"{path}/".startswith(submodule.path + "/") for path in _looked_for(revision, outcome)):
            if isinstance(outcome, Untestable):
                return Untestable(f"{outcome.reason}, and {submodule}")
            # A case that fails for a submodule that the user has not cloned fails in their checkout too.
            if is_built(outcome) or submodule.is_cloned:
                return Unfinished(f"at {revision.label}, {submodule}")
    return outcome
