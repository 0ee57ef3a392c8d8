"""`bisect`: compares two revisions, and traces each change to the commit or release that made it."""

from dataclasses import replace
from pathlib import Path

from shapeguard.bisect.culprits import find_culprits
from shapeguard.commands import bug_report
from shapeguard.commands.diff import against_revision
from shapeguard.commands.next_steps import with_commit_commands, with_fix_commands
from shapeguard.commands.session import Session
from shapeguard.core.errors import UsageError
from shapeguard.core.results import Bisection
from shapeguard.settings.discovery import Corpus
from shapeguard.settings.options import BisectArguments
from shapeguard.system.files import check_writable, publish


def run(session: Session, arguments: BisectArguments) -> Bisection:
    selection = session.selection(arguments.strict, arguments.layer, arguments.kind, arguments.impact)
    good, bad = map(session.resolver.resolve, (arguments.good, arguments.bad))
    corpus = session.corpus(arguments.configs, good, bad)
    reduced_file, log = (Path(path) if path else None for path in (arguments.reduce, arguments.log))
    _check_outputs({"--reduce": reduced_file, "--log": log}, corpus)
    span = session.resolver.span(good, bad, first_parent=arguments.first_parent)
    ends = with_fix_commands(session, against_revision(session, corpus, good, bad, selection))
    found = find_culprits(
        session.runner, session.resolver, session.examiner, span, ends.comparisons, selection, arguments.scan
    )
    found = with_commit_commands(session, found, selection)
    result = Bisection(good, ends, found, len(session.runner.built), reduced_file=reduced_file)
    if reduced_file and (reduction := bug_report.reduce_first_cause(session, result)):
        result = replace(result, reduction=reduction)
        if reduction.text:
            publish(reduced_file, reduction.text.encode())
    replay = bug_report.replay_log(found.culprits, arguments.first_parent)
    if log and replay:
        publish(log, replay.encode())
    reports = [bug_report.for_culprit(session, result, culprit) for culprit in found.culprits if arguments.patches]
    return replace(result, unwritten_log=None if replay else log, bug_reports=reports)


def _check_outputs(outputs: dict[str, Path | None], corpus: Corpus) -> None:
    """Refuse files that cannot be written before the search, so that a typo does not lose its result."""
    given = {flag: path for flag, path in outputs.items() if path}
    taken = {case.config.path.resolve() for case in corpus.cases if given}
    for flag, path in given.items():
        if path.is_dir() or path.resolve() in taken:
            raise UsageError(f"{flag} {path} would overwrite a config, a folder or another output. Give a new name.")
        check_writable(flag, path)
        taken.add(path.resolve())
