"""Matches a corpus with its goldens: which modes to build, and which goldens have lost their config."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from shapeguard.commands.session import Session
from shapeguard.core.case import BUILTIN, MODES, Case, grouped_by_config, is_in_builtin_part
from shapeguard.core.comparison import Comparison
from shapeguard.core.errors import UsageError
from shapeguard.core.revision import Revision
from shapeguard.golden.folder import Goldens, Slot
from shapeguard.probe.protocol.snapshot import FORMAT, Snapshot
from shapeguard.settings.discovery import Corpus
from shapeguard.settings.options import Configs
from shapeguard.system.files import absolute

_FILES = "checkpoint", "inputs"


def corpus(session: Session, configs: Configs, goldens: Goldens, *revisions: Revision) -> Corpus:
    """Return the corpus, in which a file that has a golden is never passed over, as if the user had named it."""
    found, names = session.corpus(configs, *revisions), set(goldens.names())
    files = found.left_out.no_network if found.reports_orphans else []
    if recorded := [name for name in files if goldens.name_of(absolute(name)) in names]:
        found.cases += session.corpus(recorded, *revisions, sharded=False).cases
    found.cases = [
        replace(case, config=replace(case.config, optional=False))
        if case.config.optional and goldens.slot(case).name in names
        else case
        for case in found.cases
    ]
    return found


def with_recorded_modes(cases: list[Case], goldens: Goldens, recorded: Collection[Slot]) -> list[Case]:
    """Add the modes that a config's golden holds, if the user has named no modes for that config."""
    listed = {(case.config, case.mode) for case in cases}
    added = {
        (case.config, mode): replace(case, mode=mode, optional=False)
        for case in cases
        for mode in (MODES if case.optional else ())
        if (case.config, mode) not in listed and Slot(goldens.slot(case).name, mode) in recorded
    }
    return grouped_by_config([*cases, *added.values()])


def as_recorded(case: Case, golden: Snapshot | None) -> Case:
    """Return the case as it has to be run to be compared with its golden: in the same format, at the same step."""
    if golden and case.step not in (None, golden.step):
        recorded = "without --step" if golden.step is None else f"with --step {golden.step}"
        raise UsageError(f"the golden of {case.label} was recorded {recorded}. Leave out --step, or record it again.")
    if golden and golden.given != case.given:
        raise UsageError(f"the golden of {case.label} {_recorded_with(golden, case)}, or record it again.")
    return replace(case, format=golden.format, step=golden.step) if golden else case


def to_replace(case: Case, golden: Snapshot | None) -> Snapshot | None:
    """Return the golden that a new recording is compared with. Raise if it would lose its checkpoint or inputs."""
    if golden is None or golden.given == case.given:
        return golden
    if any(getattr(golden.given, name, None) and not getattr(case, name) for name in _FILES):
        raise UsageError(f"the golden of {case.label} {_recorded_with(golden, case)}, or delete the golden.")
    return None


def _recorded_with(golden: Snapshot, case: Case) -> str:
    name = next(name for name in _FILES if getattr(golden.given, name, None) != getattr(case.given, name, None))
    if getattr(golden.given, name, None):
        return f"was recorded with {'another file as ' if getattr(case, name) else ''}--{name}. Give the same file"
    return f"was recorded without --{name}. Leave that out"


def added_since(cases: Iterable[Case], goldens: Goldens, recorded: Mapping[Slot, Snapshot]) -> set[Case]:
    """Return the built-in cases that have no golden because the release that recorded the others did not have them."""
    builtin = [(case, recorded.get(goldens.slot(case))) for case in cases if case.config.name.startswith(BUILTIN)]
    oldest = min((golden.format for _, golden in builtin if golden), default=FORMAT)
    return {case for case, golden in builtin if not golden and case.config.since_format > oldest}


def in_other_modes(cases: Iterable[Case], goldens: Goldens, recorded: Collection[Slot]) -> set[Case]:
    """Return the cases in default modes whose config has a golden, but only in other modes."""
    names = {slot.name for slot in recorded}
    slots = ((case, goldens.slot(case)) for case in cases if case.optional)
    return {case for case, slot in slots if slot.name in names and slot not in recorded}


def orphans(corpus: Corpus, goldens: Goldens, everywhere: bool) -> list[str]:
    """Return the goldens whose config is gone, anywhere or only in the folders that the corpus was taken from."""
    present = {goldens.slot(case).name for case in (*corpus.cases, *corpus.other_shards)}
    folders = [scope for scope in corpus.scopes if isinstance(scope, Path)]
    parts = [scope for scope in corpus.scopes if isinstance(scope, str)]

    def is_gone(name: str) -> bool:
        config = goldens.config_of(name)
        if isinstance(config, str):
            is_skipped = any(is_in_builtin_part(item, config) for item in corpus.left_out.no_framework)
            return not is_skipped and any(is_in_builtin_part(config, part) for part in parts)
        in_scope = any(place.is_relative_to(folder) for place in goldens.places(name) for folder in folders)
        return (everywhere or in_scope) and not config.exists()

    return sorted(filter(is_gone, set(goldens.names()) - present)) if corpus.reports_orphans else []


def missing(corpus: Corpus, goldens: Goldens, everywhere: bool) -> list[Comparison]:
    slots = sorted(goldens.read(orphans(corpus, goldens, everywhere)))
    return [Comparison(config_name(goldens, name), case.rpartition(":")[2], "missing") for name, case in slots]


def config_name(goldens: Goldens, name: str) -> str:
    config = goldens.config_of(name)
    return os.path.relpath(config) if isinstance(config, Path) and config.is_relative_to(Path.cwd()) else str(config)
