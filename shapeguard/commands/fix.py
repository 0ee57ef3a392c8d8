"""`fix`: edits a config so that it means on a new revision, or under a later behaviour version, what it has meant."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from shapeguard.commands.session import Session, refuse_misfits, with_missed_modes
from shapeguard.core.case import BUILTIN, Case, Config
from shapeguard.core.comparison import Comparison, is_built, is_passed_over
from shapeguard.core.errors import UnfinishedError, UsageError
from shapeguard.core.fix import Fix
from shapeguard.core.revision import Revision
from shapeguard.fix import switches
from shapeguard.fix.search import Found, Search
from shapeguard.fix.source import ConfigSource
from shapeguard.fix.trials import Trials, for_inventory
from shapeguard.fix.verdicts import evidence_of
from shapeguard.probe.protocol.messages import Build, Unfinished, subject_of
from shapeguard.settings import guess
from shapeguard.settings.options import FixArguments
from shapeguard.system.files import check_writable, overwrite

SIZE_LIMIT = 2 << 20


def run(session: Session, arguments: FixArguments) -> Fix:
    if arguments.base is None and arguments.behavior_version is None:
        raise UsageError("fix needs to know what to keep. Give --base REV, --behavior-version latest, or both.")
    if session.given.values is False:
        raise UsageError("fix verifies its edits by running the network. Leave out --no-values.")
    out = None if arguments.out is None else Path(arguments.out)
    if out and out.is_dir():
        raise UsageError(f"--out: {out} is a folder. Give the name of a file.")
    if out:
        check_writable("--out", out.resolve())
    revision = session.resolver.resolve(arguments.rev)
    base = revision if arguments.base is None else session.resolver.resolve(arguments.base)
    cases = session.corpus([arguments.config], base, revision, sharded=False).cases
    config = _only_config(cases, str(arguments.config))
    if arguments.behavior_version is not None and "behavior_version" in dict(cases[0].overrides):
        raise UsageError("--behavior-version sets the version in the file, which --set would override. Leave that out.")
    content = config.path.read_bytes()
    source = ConfigSource(config.name, content)
    result = _fix(session, Fix(config.name, base, revision, source.file(), source.file()), source, cases, arguments)
    if out:
        if config.path.read_bytes() != content:
            raise UnfinishedError(f"{config.name} was edited meanwhile, so {out} is not written. Run fix again.")
        overwrite(out, result.text.encode(), like=config.path)
    return replace(result, out=out)


def _only_config(cases: list[Case], name: str) -> Config:
    configs = list(dict.fromkeys(case.config for case in cases))
    if len(configs) != 1 or name.startswith(BUILTIN):
        raise UsageError(f"fix edits one config of yours, and {name} is none. Name its file, or its job's folder.")
    (config,) = configs
    if config.is_model_file:
        raise UsageError(f"fix is for RETURNN configs, and {config.name} is a model file. Use diff.")
    if config.path.stat().st_size > SIZE_LIMIT:
        raise UsageError(f"{config.name} is larger than {SIZE_LIMIT >> 20} MiB, the limit for fix.")
    if not guess.is_python(config.path):
        raise UsageError(f"fix edits Python, and RETURNN reads {config.name} as that only if it starts with #!.")
    return config


def _fix(session: Session, start: Fix, source: ConfigSource, cases: list[Case], arguments: FixArguments) -> Fix:
    base, revision, marked = start.base, start.revision, source.marked()

    def inventories(at: Revision, cases: list[Case]) -> dict[Case, Build]:
        (built,) = session.runner.require([(at, [for_inventory(case, marked) for case in cases])], task="inventory")
        found = {case: built[for_inventory(case, marked)] for case in cases}
        for case, outcome in found.items():
            if isinstance(outcome, Unfinished):
                raise UnfinishedError(f"{case.label} could not be built at {at.label}: {outcome.reason}")
        return {case: outcome for case, outcome in found.items() if isinstance(outcome, Build)}

    cases = with_missed_modes(cases, inventories(base, cases).items())
    modes = {case: build for case, build in inventories(base, cases).items() if not is_passed_over(build)}
    own = [case for case, build in modes.items() if is_built(build)]
    now = inventories(revision, own or cases)
    wanted = _wanted_version(arguments.behavior_version, revision, list(now.values()))
    start = replace(start, wanted_version=wanted)
    if not own:
        known = evidence_of([*modes.values()]).newest_version
        versions = {build.behavior_versions[0] for build in now.values() if build.behavior_versions}
        if wanted and versions == {wanted} and wanted > known:
            return replace(start, behavior_version=wanted, is_newer_than_base=True)
        failure = next(iter(modes.values())).snapshot.failure if modes else "it defines no network"
        step = "Give the revision that it was trained with as --base"
        raise UnfinishedError(
            f"{start.config} does not build at {base.label}, so there is no model to keep: {failure}. {step}."
        )
    every = modes | inventories(base, list(_further_cases(modes, own)))
    originals = {case: build for case, build in every.items() if is_built(build)}
    selection = session.selection(strict=False, impact=True)
    trials = Trials(session.runner, session.examiner, (base, revision), selection, source, originals, own)
    found = Search(trials, session.progress).run(wanted)
    refuse_misfits(
        (item.case, side) for item in found.kept.runs or () for side in (item.before, item.after) if item.case
    )
    unbuilt = [
        f"{case.label_with_epoch} (it does not build at {base.label}: {build.snapshot.failure})"
        for case, build in every.items()
        if case not in originals
    ]
    text = source.file(trials.drafter.text(found.kept.edits))
    return _result(replace(start, text=text, not_exercised=unbuilt), found, list(originals))


def _wanted_version(given: int | str | None, revision: Revision, builds: list[Build]) -> int | None:
    if given is None:
        return None
    newest = evidence_of([*builds]).newest_version
    if not newest:
        raise UsageError(f"{revision.label} does not list its behavior versions. Give a later revision.")
    wanted = newest if given == "latest" else int(given)
    own = max((build.behavior_versions[0] for build in builds if build.behavior_versions), default=0)
    if wanted > newest:
        raise UsageError(f"--behavior-version is {wanted}, and the newest that {revision.label} knows is {newest}.")
    if wanted < own:
        raise UsageError(f"--behavior-version is {wanted}, and the config has {own} already. fix does not lower it.")
    return wanted


def _further_cases(modes: dict[Case, Build], own: list[Case]) -> Iterator[Case]:
    """Yield the cases that `diff` leaves out by default: a net dict in mode eval, and the networks of other epochs."""
    for case in (case for case in own if case.mode == "train" and modes[case].loader == "netdict"):
        plain = replace(case.as_required(), checkpoint=None, inputs=None)
        if case.optional:
            yield replace(plain, mode="eval")
        for inventory in evidence_of([modes[case]]).inventories:
            yield from (replace(plain, config=replace(plain.config, epoch=epoch)) for epoch in inventory.stages)


def _result(start: Fix, found: Found, cases: list[Case]) -> Fix:
    kept, runs = found.kept, found.kept.runs or []
    ran = {replace(item.case, values=None) for item in runs if item.case}
    blocking = found.version + 1 if found.blocked and found.version is not None else None
    # All stages have been compared, though each build says that it is only one.
    omitted = [phrase for item in runs for phrase in item.not_exercised if not _is_about_stages(phrase, item)]
    omitted += switches.not_observed(start.original, found.since or 0, found.version or 0)
    return replace(
        start,
        edits=kept.edits,
        behavior_version=found.version,
        comparisons=runs,
        structure_only=[case for case in cases if replace(case, values=None) not in ran],
        remaining=(found.blocked or kept).failing,
        blocking_version=blocking,
        advice=switches.NO_SWITCH.get(blocking or 0),
        elsewhere=found.elsewhere,
        not_exercised=[*start.not_exercised, *dict.fromkeys(omitted)],
    )


def _is_about_stages(phrase: str, item: Comparison) -> bool:
    return subject_of(phrase) == "other epochs" and isinstance(item.after, Build) and item.after.loader == "netdict"
