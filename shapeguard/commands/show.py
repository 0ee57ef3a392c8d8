"""`show`: builds a config at one revision."""

import os

from shapeguard.commands.session import Session, as_selected, existing, refuse_misfits
from shapeguard.core.change import Selection
from shapeguard.core.errors import UsageError
from shapeguard.core.results import Builds
from shapeguard.probe.protocol.messages import Task
from shapeguard.settings.options import Configs, ShowArguments


def run(session: Session, arguments: ShowArguments) -> Builds:
    config = arguments.config
    return build_corpus(session, [config] if isinstance(config, str | os.PathLike) else config, arguments.rev)


def build_corpus(
    session: Session,
    configs: Configs,
    rev: str | None,
    task: Task = "snapshot",
    selection: Selection | None = None,
    configs_only: str = "",
) -> Builds:
    """Build the corpus. `configs_only` names a command that leaves model files out."""
    revision = session.resolver.resolve(rev)
    corpus = as_selected(session.corpus(configs, revision), selection or Selection())
    if configs_only and (files := [case.config for case in corpus.cases if case.config.is_model_file]):
        corpus.cases = [case for case in corpus.cases if not case.config.is_model_file]
        corpus.left_out.model_files = list(dict.fromkeys(file.name for file in files))
        if not corpus.cases:
            raise UsageError(f"{configs_only} is for RETURNN configs, and {files[0].name} is a model file. Use diff.")
    outcomes = existing(session.build(revision, corpus.cases, task))
    if not outcomes:
        raise corpus.no_network_error()
    refuse_misfits(outcomes.items())
    return Builds(revision, outcomes, corpus.left_out_beside(outcomes))
