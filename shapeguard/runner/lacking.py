"""Deals with builds that asked for files which a whole checkout has, and our copy of the package lacks."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from shapeguard.core.case import Case
from shapeguard.core.comparison import is_built
from shapeguard.core.revision import RETURNN, Revision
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
    grown = [
        (workspace, part) for workspace, part in parts if workspace.include(part, _looked_for(part, outcomes.values()))
    ]
    for workspace, part in (item for item in grown if item[1].package.is_partial):
        # An import stops at the first module that is missing. The importing files name the others.
        sources = (file.read_bytes() for file in _importers(workspace, revision, outcomes) if os.access(file, os.R_OK))
        workspace.include(part, {path for source in sources for path in partial.named_in(source, workspace.package)})
    if grown:
        raise RevisionsGrew
    for workspace, part in parts:
        outcomes = {
            case: _with_submodules(part, _with_own_modules(workspace, part, outcome))
            for case, outcome in outcomes.items()
        }
    if revision.is_environment or (revision.kind == "installed" and revision.package.name == RETURNN):
        # The question is then about all that is installed, and not about one package.
        outcomes = {
            case: replace(item, unused_package=None, unused_packages=()) if isinstance(item, Build) else item
            for case, item in outcomes.items()
        }
    return outcomes


def _looked_for(revision: Revision, outcomes: Iterable[Outcome]) -> set[str]:
    return {path for item in outcomes for package, path in item.looked_for if package == revision.package.name}


def _importers(workspace: Workspace, revision: Revision, outcomes: dict[Case, Outcome]) -> set[Path]:
    """Return the files that are likely to import from a package: those that did, and the other partial copies."""
    files = {Path(path) for item in outcomes.values() if isinstance(item, Build) for path in item.importers}
    others = (item for item in revision.tested if item.is_partial and item.name != workspace.package)
    files.update(file for item in others for file in workspace.trees.root(item).rglob("*.py"))
    return files | {case.config.path for case in outcomes}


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
        if any(f"{path}/".startswith(submodule.path + "/") for path in _looked_for(revision, [outcome])):
            if isinstance(outcome, Untestable):
                return Untestable(f"{outcome.reason}, and {submodule}")
            # A case that fails for a submodule that the user has not cloned fails in their checkout too.
            if is_built(outcome) or submodule.is_cloned:
                return Unfinished(f"at {revision.label}, {submodule}")
    return outcome
