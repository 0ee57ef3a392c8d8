"""`init`: writes the settings for a folder of configs or model files, and records them. It overwrites nothing."""

import contextlib
import os
import shlex
from pathlib import Path
from typing import Any

import tomli_w

from shapeguard.commands import record
from shapeguard.commands.init.survey import Survey, corpus_name
from shapeguard.commands.init.workflow import workflow_for
from shapeguard.commands.session import Session
from shapeguard.core.errors import Exit, UsageError
from shapeguard.core.results import Recording
from shapeguard.core.setup import Setup
from shapeguard.settings.options import (
    DiffArguments,
    InitArguments,
    Options,
    ProjectOptions,
    RecordArguments,
    command_line,
)
from shapeguard.settings.project import SETTINGS_FILE
from shapeguard.system.files import check_writable

_REPORT = "shapeguard-report"


def run(session: Session, arguments: InitArguments) -> Setup:
    if session.given.shard:
        raise UsageError("init records the whole corpus. Leave out --shard.")
    file, is_new = Path(os.path.relpath(session.project.file or SETTINGS_FILE)), session.project.file is None
    if is_new and os.path.lexists(file):
        raise UsageError(f"{file} is there, and is no file of settings. Move it away.")
    if is_new:
        check_writable("init", file)
    elif given := _unsaved(session, arguments):
        raise UsageError(f"{file} is there already, and init overwrites nothing. Set {given} in that file.")
    survey = Survey(session, arguments.configs)
    options = survey.completed_options() if is_new else session.given
    settings = _settings(survey.corpus, options, arguments.golden) if is_new else None
    with contextlib.closing(Session(options, session.progress)) as own:
        goldens, recording = own.goldens(arguments.golden), None
        package, has_clone = next(iter(own.sources.clones)), bool(own.options.repos)
        is_guarded = has_clone or bool(own.options.package) or survey.has_configs
        has_default = has_clone or own.options.returnn or own.environment.has(package) or not is_guarded
        rev = arguments.rev or (None if has_default else "pypi:latest")
        recorded = RecordArguments(survey.corpus if is_new else (), rev=rev, golden=arguments.golden)
        if not goldens.exists:
            recording = own.run(lambda: record.run(own, recorded))
        written, kept = [goldens.folder] if recording else [], [] if recording else [goldens.folder]
        # The settings come after the goldens, so that a run which fails leaves nothing that the next one would keep.
        if settings is not None:
            _create(file, tomli_w.dumps(settings))
        (written if is_new else kept).insert(0, file)
        workflow = workflow_for(own, survey.cases) if is_guarded else None
        if workflow and os.path.lexists(workflow.file):
            kept.append(workflow.file)
        elif workflow and _wants_workflow(session, arguments, workflow.file):
            _create(workflow.file, workflow.text)
            written.append(workflow.file)
        fetch, command = _next_steps(own, recording, rev, is_guarded)
    others = survey.libraries[1:] if options.package != session.given.package else []
    return Setup(file, settings, others, goldens.folder, recording, workflow, written, kept, fetch, command)


def _unsaved(session: Session, arguments: InitArguments) -> str:
    """Name the settings that the command line gives, and that the file of settings has otherwise."""
    given, stated = session.given, session.project.settings
    saved = _settings(list(stated.corpus), stated, stated.golden)
    wanted = _settings(list(map(corpus_name, arguments.configs)), given, arguments.golden)
    return ", ".join(key for key, value in wanted.items() if saved.get(key) != value)


def _settings(corpus: list[str], options: ProjectOptions, golden: Path | str | None) -> dict[str, Any]:
    """Return the settings that are given, as the file has them."""
    repos = list(map(os.fspath, options.repos))
    values = {name: getattr(options, name) for name in ProjectOptions.flags()}
    values |= {"repo": repos[0] if len(repos) == 1 else repos, "golden": golden, "modes": list(options.modes)}
    values = {"corpus": corpus, **values, "set": dict(values["overrides"]), "overrides": None}
    return {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in values.items()
        if value not in (None, [], {})
    }


def _wants_workflow(session: Session, arguments: InitArguments, file: Path) -> bool:
    if arguments.workflow is not None:
        return arguments.workflow
    return session.progress.confirm(f"Write {file}, with which GitHub runs shapeguard every night?")


def _create(file: Path, text: str) -> None:
    content = text.encode()
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("xb") as stream:
        stream.write(content)


def _next_steps(
    session: Session, recording: Recording | None, rev: str | None, is_guarded: bool
) -> tuple[str | None, str]:
    """Return the command that fetches new commits, if it takes one, and the command to run next."""
    if recording and recording.exit_code == Exit.UNFINISHED:
        return None, command_line(RecordArguments(rev=rev), Options())
    fetch, newest = None, "pypi:latest" if is_guarded and not session.options.repos else None
    first, *others = session.sources.clones.values()
    if first and not others and not Path.cwd().is_relative_to(first.top):
        names = (first.git.maybe("rev-parse", "--abbrev-ref", name) for name in ("@{upstream}", "origin/HEAD"))
        if newest := next(filter(None, names), None):
            fetch = shlex.join(["git", "-C", os.path.relpath(first.top), "fetch"])
    return fetch, f"{command_line(DiffArguments(rev=newest, bisect=is_guarded), Options())} --report {_REPORT}"
