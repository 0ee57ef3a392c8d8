"""Writes the commands that a report offers next: to accept a change, undo it, find its commit, or add values."""

from dataclasses import replace
from pathlib import Path

from shapeguard.commands.session import Session
from shapeguard.core.case import BUILTIN, Case, Config
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Culprit, SearchResult, is_built
from shapeguard.core.results import Diff, Upgrade
from shapeguard.core.revision import Revision, names_editable_files
from shapeguard.settings import guess
from shapeguard.settings.options import (
    BisectArguments,
    DiffArguments,
    FixArguments,
    Options,
    RecordArguments,
    command_line,
)

_CLONE = "../returnn"


def accept_command(session: Session, arguments: DiffArguments, diff: Diff) -> str:
    prune, breaks = bool(diff.having("missing")), any(item.stops_being_guarded for item in diff.comparisons)
    record = RecordArguments(
        _names(arguments), rev=diff.revision.lasting_name, golden=arguments.golden, prune=prune, keep_built=breaks
    )
    options = _options(session)
    return command_line(record, replace(options, values=True) if diff.selection.impact else options)


def to_record_again(session: Session, arguments: DiffArguments, diff: Diff) -> str:
    """Say how to record the goldens again with values, and accept no change: by a command, if one serves all."""
    origins = {origin.revision for origin in diff.origins.values()}
    rev = origins.pop() if len(origins) == 1 else None
    # A working tree or an installed package may no longer be what it was.
    is_gone = (
        rev is not None and names_editable_files(rev) and (rev != diff.revision.spec or bool(diff.having("changed")))
    )
    if rev is None or is_gone:
        return "record them again with --values, at the revision that they are from."
    options = replace(_options(session), values=True)
    return command_line(RecordArguments(_names(arguments), rev=rev, golden=arguments.golden), options)


def with_commit_commands(session: Session, search: SearchResult, selection: Selection) -> SearchResult:
    """Give each culprit among RETURNN's releases the command that finds its commit."""

    def command(culprit: Culprit) -> str | None:
        old, new = (culprit.commits.get(revision) for revision in (culprit.before, culprit.after))
        if not (culprit.after.release and old and new):
            return None
        narrowing = {name: getattr(selection, name) for name in ("strict", "layer", "kind", "impact")}
        arguments = BisectArguments(old[:9], new[:9], [next(iter(culprit.changes)).config.name], **narrowing)
        options = _options(session)
        return command_line(arguments, options if session.options.repos else replace(options, repo=_CLONE))

    return replace(search, culprits=[replace(item, commit_command=command(item)) for item in search.culprits])


def with_fix_commands(session: Session, diff: Diff) -> Diff:
    """Add one for each config whose changes may have an impact, and are due to the revision. The worst come first."""
    commands = {}
    changed = sorted(diff.having("changed"), key=lambda item: [not part for part in item.impact])
    for item, case in ((item, item.case) for item in changed if item.case):
        base = diff.base.lasting_name if isinstance(diff.base, Revision) else diff.base_spec(case)
        is_other = base not in (None, diff.revision.spec, diff.revision.commit, diff.revision.lasting_name)
        if is_other and is_built(item.before) and not item.impact.is_ruled_out and _is_editable(case.config):
            commands[item.config] = _fix_command(
                session, FixArguments(item.config, base=base, rev=diff.revision.lasting_name)
            )
    return replace(diff, fix_commands=commands, assumed_clone=_assumed_clone(session))


def with_upgrade_commands(session: Session, upgrade: Upgrade) -> Upgrade:
    rev = upgrade.builds.revision.lasting_name
    commands = {
        case.config.name: _fix_command(session, FixArguments(case.config.name, rev=rev, behavior_version="latest"))
        for case, _, steps in upgrade.cases
        if any(step.effect in ("changes", "rejected") for step in steps)
        and _is_editable(case.config)
        and "behavior_version" not in dict(case.overrides)
    }
    return replace(upgrade, fix_commands=commands)


def _names(arguments: DiffArguments) -> list[str | Path]:
    return list(dict.fromkeys(item.config.name if isinstance(item, Case) else item for item in arguments.configs))


def _is_editable(config: Config) -> bool:
    is_users = not (config.name.startswith(BUILTIN) or config.golden or config.is_model_file)
    return is_users and config.path.is_file() and guess.is_python(config.path)


def _fix_command(session: Session, arguments: FixArguments) -> str:
    return command_line(arguments, replace(_options(session), values=None))


def _assumed_clone(session: Session) -> str | None:
    # The nightly job's own clone is not on the machine of whoever reads its report.
    is_in_cache = any(folder.absolute().is_relative_to(session.cache) for folder in session.given.repos)
    return _CLONE if is_in_cache else None


def _options(session: Session) -> Options:
    return replace(session.given, repo=_assumed_clone(session) or session.given.repo)
