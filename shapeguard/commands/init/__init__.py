"""`init`: writes the settings for a folder of configs or model files, and records them. It overwrites nothing."""

import contextlib
import os
import shlex
from dataclasses import replace
from pathlib import Path

import tomli_w

from shapeguard.commands import record
from shapeguard.commands.init.new_settings import as_settings, refuse_to_replace
from shapeguard.commands.init.survey import Survey
from shapeguard.commands.init.workflow import workflow_for
from shapeguard.commands.session import Session
from shapeguard.commands.show import build_corpus
from shapeguard.core.comparison import is_built
from shapeguard.core.errors import Exit, UsageError
from shapeguard.core.results import Builds, Recording
from shapeguard.core.setup import Setup
from shapeguard.settings.options import DiffArguments, InitArguments, Options, RecordArguments, command_line
from shapeguard.settings.project import SETTINGS_FILE

_REPORT = "shapeguard-report"


def run(initial: Session, arguments: InitArguments) -> Setup:
    """The `initial` session has the user's flags alone. A second one records, with what the survey adds to them."""
    if initial.given.shard:
        raise UsageError("init records the whole corpus. Leave out --shard.")
    file, is_new = Path(os.path.relpath(initial.project.file or SETTINGS_FILE)), initial.project.file is None
    refuse_to_replace(file, initial, arguments)
    survey = Survey(initial, arguments.configs)
    options = survey.completed_options() if is_new else initial.given
    settings = as_settings(survey.corpus, options, arguments.golden) if is_new else None
    with contextlib.closing(Session(options, initial.progress)) as session:
        has_package = bool(session.options.repos or session.options.package or survey.has_configs)
        goldens, is_guessed = session.goldens(arguments.golden), options.package != initial.given.package
        recorded = RecordArguments(
            survey.corpus, rev=arguments.rev or _default_revision(session, has_package), golden=arguments.golden
        )
        try:
            outcome = None if goldens.exists else session.run(lambda: _record(session, recorded))
        except UsageError as error:
            if not is_guessed:
                raise
            hint = f"init took {options.package} from the files' imports; --package names another."
            raise UsageError(f"{error} {hint}") from None
        if isinstance(outcome, Builds):
            return Setup(file, command_line(arguments, initial.given), failed=outcome)
        again = command_line(RecordArguments(rev=recorded.rev), Options())
        fetch, compare = _fetch_and_diff_commands(session, has_package)
        result = Setup(
            file,
            again if outcome and outcome.exit_code == Exit.UNFINISHED else compare,
            fetch_command=fetch,
            settings=settings,
            other_libraries=survey.libraries[1:] if is_guessed else [],
            not_in_corpus=survey.not_in_corpus(),
            recording=outcome,
            record_command=again if arguments.rev and not outcome else None,
            workflow=workflow_for(session, survey) if has_package else None,
        )
    return _with_files(result, goldens.folder, initial, arguments.workflow)


def _default_revision(session: Session, has_package: bool) -> str | None:
    """Return the newest release if there is neither a clone nor an installed package."""
    package = next(iter(session.sources.clones))
    is_at_hand = session.options.repos or session.options.returnn or session.environment.has(package)
    return "pypi:latest" if has_package and not is_at_hand else None


def _record(session: Session, arguments: RecordArguments) -> Recording | Builds:
    """Record the goldens. If no case builds, they would guard nothing, and the failures are returned."""
    builds = build_corpus(session, arguments.configs, arguments.rev)
    return record.run(session, arguments) if any(map(is_built, builds.outcomes.values())) else builds


def _with_files(result: Setup, goldens: Path, session: Session, wants_workflow: bool | None) -> Setup:
    """Write the settings and the workflow. They come last, so that a run which fails leaves nothing to be kept."""
    is_written = {result.settings_file: result.settings is not None, goldens: result.recording is not None}
    if result.settings is not None:
        _create(result.settings_file, tomli_w.dumps(result.settings))
    if workflow := result.workflow:
        question = f"Write {workflow.file}, with which GitHub runs shapeguard every night?"
        if os.path.lexists(workflow.file):
            is_written[workflow.file] = False
        elif session.progress.confirm(question) if wants_workflow is None else wants_workflow:
            _create(workflow.file, workflow.text)
            is_written[workflow.file] = True
    written, kept = ([path for path in is_written if is_written[path] == wanted] for wanted in (True, False))
    return replace(result, written=written, kept=kept)


def _create(file: Path, text: str) -> None:
    content = text.encode()
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("xb") as stream:
        stream.write(content)


def _fetch_and_diff_commands(session: Session, has_package: bool) -> tuple[str | None, str]:
    """Return the command that fetches new commits, if it takes one, and the one that compares the newest revision."""
    fetch, newest = None, "pypi:latest" if has_package and not session.options.repos else None
    first, *others = session.sources.clones.values()
    if first and not others and not Path.cwd().is_relative_to(first.top):
        names = (first.git.maybe("rev-parse", "--abbrev-ref", name) for name in ("@{upstream}", "origin/HEAD"))
        if newest := next(filter(None, names), None):
            fetch = shlex.join(["git", "-C", os.path.relpath(first.top), "fetch"])
    return fetch, f"{command_line(DiffArguments(rev=newest, bisect=has_package), Options())} --report {_REPORT}"
