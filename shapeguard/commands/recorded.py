"""How a corpus relates to the goldens that were recorded of it."""

import dataclasses
import os
from collections import defaultdict
from pathlib import Path

from shapeguard.commands.session import Configs, Session
from shapeguard.core.case import Case, Config, is_in_builtin_part
from shapeguard.core.comparison import Comparison
from shapeguard.golden.folder import Goldens, Slot
from shapeguard.settings.discovery import Corpus
from shapeguard.system.files import absolute


def recorded_corpus(session: Session, configs: Configs, goldens: Goldens) -> Corpus:
    """The corpus, in which a file that has a golden is never passed over, as if it had been named."""
    corpus, names = session.corpus(configs), set(goldens.names())
    sieved = [
        name for name in corpus.passed_over if corpus.tells_of_orphans and goldens.name_of(absolute(name)) in names
    ]
    cases = [
        dataclasses.replace(case, config=dataclasses.replace(case.config, optional=False))
        if goldens.slot(case).name in names
        else case
        for case in (*corpus.cases, *(session.discover(sieved).cases if sieved else ()))
    ]
    return dataclasses.replace(
        corpus, cases=cases, passed_over=[name for name in corpus.passed_over if name not in sieved]
    )


def in_recorded_modes(cases: list[Case], goldens: Goldens, recorded: list[Slot]) -> list[Case]:
    """Where nobody has named modes, a config that has a golden is compared in the modes that it was recorded in."""
    modes = defaultdict(set)
    for slot in recorded:
        modes[slot.name].add(slot.case)
    by_default = {case.config for case in cases if case.optional}
    listed = {(case.config, case.mode) for case in cases}
    wanted = []
    for case in cases:
        held = modes[goldens.slot(case).name]
        if case.config not in by_default or not held or case.mode in held:
            wanted.append(case)
        if case.optional and "eval" in held and (case.config, "eval") not in listed:
            wanted.append(dataclasses.replace(case, mode="eval", optional=False))
    return wanted


def expected(corpus: Corpus, goldens: Goldens) -> tuple[dict[Case, list[Case]], list[Comparison]]:
    """What a diff would tell of, as far as is known without a build.

    These are the cases, each with those of its config that may exist too, and the goldens without a config.
    """
    recorded = goldens.read(goldens.slot(case).name for case in corpus.cases)
    names = {slot.name for slot in recorded}
    unrecorded = {case.config: case for case in reversed(corpus.cases) if goldens.slot(case).name not in names}
    known = [
        case
        for case in in_recorded_modes(corpus.cases, goldens, list(recorded))
        if not case.optional or goldens.slot(case) in recorded or unrecorded.get(case.config) == case
    ]
    further: dict[Config, list[Case]] = defaultdict(list)
    for case in set(corpus.cases) - set(known):
        further[case.config] += [case] * (case.optional)
    cases = {dataclasses.replace(case, optional=False): further.pop(case.config, []) for case in known}
    return cases, missing(orphans(corpus, goldens, everywhere=True), goldens)


def orphans(corpus: Corpus, goldens: Goldens, everywhere: bool) -> list[str]:
    """The goldens whose config is gone, in the folders that were asked about."""
    present = {goldens.slot(case).name for case in (*corpus.cases, *corpus.elsewhere)}
    folders = [scope for scope in corpus.scopes if isinstance(scope, Path)]
    parts = [scope for scope in corpus.scopes if isinstance(scope, str)]
    gone = []
    for name in set(goldens.names()) - present if corpus.named and corpus.tells_of_orphans else ():
        config = goldens.config_of(name)
        if isinstance(config, str):
            is_gone = any(is_in_builtin_part(config, part) for part in parts) and not any(
                is_in_builtin_part(item, config) for item in corpus.skipped
            )
        else:
            asked = any(place.is_relative_to(folder) for place in goldens.places(name) for folder in folders)
            is_gone = (everywhere or asked) and not config.exists()
        if is_gone:
            gone.append(name)
    return sorted(gone)


def missing(names: list[str], goldens: Goldens) -> list[Comparison]:
    return [
        Comparison(shown(goldens.config_of(name)), case.rpartition(":")[2], "missing")
        for name, case in sorted(goldens.read(names))
    ]


def shown(config: Path | str) -> str:
    inside = isinstance(config, Path) and config.is_relative_to(Path.cwd())
    return os.path.relpath(config) if inside else str(config)
