"""Provides the cases that a test runner passes to `record` and `diff`, without building anything."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from shapeguard.commands import golden_cases
from shapeguard.commands.session import Session
from shapeguard.core.case import Case, Config, Mode
from shapeguard.core.comparison import Comparison
from shapeguard.core.errors import UsageError
from shapeguard.probe.protocol.literals import LiteralWriter
from shapeguard.returnn.configtext import generated_config
from shapeguard.returnn.reducer.draft import Draft
from shapeguard.settings.options import ConfigOptions


def expected_cases(session: Session) -> tuple[dict[Case, list[Case]], list[Comparison]]:
    """Return the cases of the settings' corpus, and the comparisons for the goldens whose config is gone.

    The first case of each config comes with the config's other default modes, which may or may not exist.
    """
    goldens = session.goldens(None)
    corpus = golden_cases.corpus(session, [], goldens)
    recorded = goldens.read(goldens.slot(case).name for case in corpus.cases)
    cases = golden_cases.with_recorded_modes(corpus.cases, goldens, recorded)
    other_modes = golden_cases.in_other_modes(cases, goldens, recorded)
    known: list[Case] = []
    possible: dict[Config, list[Case]] = defaultdict(list)
    for case in cases:
        is_first = case not in other_modes and case.mode == case.config.main_mode
        is_known = not case.optional or goldens.slot(case) in recorded or is_first
        (known if is_known else possible[case.config]).append(case)
    expected = {replace(case, optional=False): possible.pop(case.config, []) for case in known}
    return expected, golden_cases.missing(corpus, goldens, everywhere=True)


def model_file_case(session: Session, name: str, path: Path, mode: Mode) -> Case:
    """Return the case of a model file, with the settings that apply to it. `name` is that of its golden."""
    ConfigOptions(modes=[mode])  # This refuses a wrong mode.
    case, *_ = session.corpus([path], sharded=False).cases if path.is_file() else [None]
    if not (case and case.config.is_model_file):
        raise UsageError(f"{path} is no model file, which defines get_model() and get_inputs(). Check the path.")
    return replace(case.as_required(), config=replace(case.config, name=name, golden=name), mode=mode)


def network_case(session: Session, name: str, settings: dict[str, Any], mode: Mode, values: bool) -> Case:
    """Write a config with these settings, and return its case. `name` is that of its golden."""
    ConfigOptions(modes=[mode], values=values)  # This refuses a wrong mode.
    writer = LiteralWriter()
    draft = Draft(writer.literal(settings), tuple(writer.definitions), None)
    for place, what in draft.opaque().items():
        option = "/".join(map(str, place))
        raise UsageError(f"{option} is {what}, which cannot go to another process. Use a config file.")
    config = generated_config(draft.text(), session.drafts)
    return Case(replace(config, name=name, golden=name), mode, values=values)
