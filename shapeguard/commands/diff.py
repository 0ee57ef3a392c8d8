"""`diff`: compares the cases at one revision with their goldens, or with another revision."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from shapeguard.commands import golden_cases, next_steps
from shapeguard.commands.diff_bisect import bisect_changes
from shapeguard.commands.session import Session, as_selected, existing, refuse_misfits, with_missed_modes
from shapeguard.core.case import Case
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Comparison, is_built, is_passed_over, layers_of
from shapeguard.core.errors import Exit, ShapeguardError, UnfinishedError, UntestableError, UsageError
from shapeguard.core.kinds import RUN_KINDS
from shapeguard.core.results import Diff
from shapeguard.core.revision import Origin, Revision
from shapeguard.examine.examiner import Side
from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.protocol.snapshot import FORMAT
from shapeguard.settings.discovery import Corpus
from shapeguard.settings.options import DiffArguments


def run(session: Session, arguments: DiffArguments) -> Diff:
    has_base = arguments.base is not None or arguments.base_config is not None
    if has_base and arguments.golden:
        flag = "--base" if arguments.base is not None else "--base-config"
        raise UsageError(f"{flag} and --golden both name the old side. Give one of them.")
    if not has_base and arguments.base_overrides:
        raise UsageError("--base-set applies to the revision that --base names. Add --base REV.")
    if arguments.bisect and (arguments.base_overrides or arguments.base_config):
        flag = "--base-set" if arguments.base_overrides else "--base-config"
        raise UsageError(f"--bisect needs the same settings at every revision. Leave out {flag}.")
    selection = session.selection(arguments.strict, arguments.layer, arguments.kind, arguments.impact)
    revision = session.resolver.resolve(arguments.rev)
    if has_base:
        base = revision if arguments.base is None else session.resolver.resolve(arguments.base)
        corpus = session.corpus(arguments.configs, base, revision)
        old = _base_case(session, arguments, corpus) if arguments.base_config is not None else None
        diff = against_revision(session, corpus, base, revision, selection, arguments.base_overrides, old)
    else:
        diff = _against_goldens(session, arguments, revision, selection)
    if reused := sum(session.runner.is_reused(revision, item.case) for item in diff.comparisons if item.case):
        cases = f"{reused} cases use" if reused > 1 else "1 case uses"
        session.progress.note(f"{cases} none of the edited code; --no-reuse builds all")
    if not (arguments.base_overrides or arguments.base_config):
        diff = next_steps.with_fix_commands(session, diff)
    if not arguments.bisect:
        return diff
    return replace(diff, search=next_steps.with_commit_commands(session, bisect_changes(session, diff), selection))


def _base_case(session: Session, arguments: DiffArguments, corpus: Corpus) -> Case:
    """Return a case of `--base-config`, with the settings that apply to that file."""
    olds = session.corpus([str(arguments.base_config)], sharded=False).cases
    for flag, cases in (("--base-config", olds), ("With --base-config, CONFIG", corpus.cases)):
        if (count := len({case.config for case in cases})) != 1:
            raise UsageError(f"{flag} has to be one config, and is {count}. Name its file, or its job's folder.")
    return olds[0]


def against_revision(
    session: Session,
    corpus: Corpus,
    base: Revision,
    revision: Revision,
    selection: Selection,
    base_overrides: Mapping[str, object] | None = None,
    base_case: Case | None = None,
) -> Diff:
    """Compare two revisions. With `base_case`, the old side has its config and settings, and the new side's inputs."""

    def old_case(case: Case) -> Case:
        if base_case:
            config = replace(base_case.config, optional=case.config.optional)
            checkpoint = case.checkpoint and (base_case.checkpoint or case.checkpoint)
            case = replace(
                case, config=config, overrides=base_case.overrides, step=base_case.step, checkpoint=checkpoint
            )
        return case.with_overrides(base_overrides or {})

    def sides(cases: list[Case]) -> dict[Case, tuple[Side, Side]]:
        olds = list(map(old_case, cases))
        try:
            session.runner.build_line([base, revision], cases if olds == cases else [])
            before, after = session.runner.require([(base, olds), (revision, cases)], reusing=True)
        except UntestableError as error:
            # `git bisect run` may skip the new side, but has to stop if the base cannot be imported.
            raise UnfinishedError(str(error)) if error.revision_spec == base.spec else error from None
        pairs = zip(cases, olds, strict=True)
        return {case: (Side(base, old, before[old]), Side(revision, case, after[case])) for case, old in pairs}

    corpus = as_selected(corpus, selection)
    outcomes = ((case, side.outcome) for case, pair in sides(corpus.cases).items() for side in pair)
    # A case that exists on one side only is built again as a required one, to learn why the other side lacks it.
    cases = [
        case.as_required() if any(is_passed_over(side.outcome) for side in pair) else case
        for case, pair in sides(with_missed_modes(corpus.cases, outcomes)).items()
        if not all(is_passed_over(side.outcome) for side in pair)
    ]
    pairs = sides(cases)
    refuse_misfits((case, side.outcome) for case, pair in pairs.items() for side in pair)
    is_about_configs = base_case is not None and base == revision
    comparisons = session.examiner.compare(list(pairs.values()), selection, needs_package=not is_about_configs)
    if base_case:
        comparisons = [replace(item, base_config=base_case.config.name) for item in comparisons]
    _refuse_empty_selection(comparisons, corpus, selection)
    diff = Diff(base, revision, comparisons, corpus.left_out_beside(cases), selection)
    diff = replace(diff, moves=session.runner.overlays.moves(base, revision))
    return _with_code_not_run(session, diff, [base])


def _against_goldens(session: Session, arguments: DiffArguments, revision: Revision, selection: Selection) -> Diff:
    goldens = session.goldens(arguments.golden)
    corpus = as_selected(golden_cases.corpus(session, arguments.configs, goldens, revision), selection)
    if not goldens.exists and not corpus.is_preselected:
        step = "Write them with `shapeguard record`, or compare with --base REV."
        raise UsageError(f"{goldens.folder} holds no goldens. {step}")
    names = {goldens.slot(case).name for case in corpus.cases}
    recorded, origins = goldens.read(names), goldens.origins(names)
    newer = golden_cases.added_since(corpus.cases, goldens, recorded)
    corpus.cases = [case for case in corpus.cases if case not in newer]
    cases = golden_cases.with_recorded_modes(corpus.cases, goldens, recorded)
    outcomes = session.build(
        revision, [golden_cases.as_recorded(case, recorded.get(goldens.slot(case))) for case in cases], reusing=True
    )
    other_modes = golden_cases.in_other_modes(existing(outcomes), goldens, recorded)
    cases = [
        case.as_required() if is_passed_over(outcome) else case
        for case, outcome in outcomes.items()
        if goldens.slot(case) in recorded or not (is_passed_over(outcome) or case in other_modes)
    ]
    (outcomes,) = session.runner.require([(revision, cases)], reusing=True)
    slots = {case: goldens.slot(case) for case in outcomes}
    pairs = [(recorded.get(slot), Side(revision, case, outcomes[case])) for case, slot in slots.items()]
    refuse_misfits((new.case, side) for old, new in pairs for side in (Build(old) if old else None, new.outcome))
    comparisons = session.examiner.compare(pairs, selection)
    case_origins = {case: origins[slot] for case, slot in slots.items() if slot in origins}
    comparisons += golden_cases.missing(corpus, goldens, everywhere=not arguments.configs)
    _refuse_empty_selection(comparisons, corpus, selection)
    left_out = replace(corpus.left_out_beside(cases), other_modes=sorted(other_modes, key=lambda case: case.label))
    diff = Diff(
        goldens.folder, revision, comparisons, replace(left_out, newer_builtins=len(newer)), selection, case_origins
    )
    again = next_steps.to_record_again(session, arguments, diff)
    befores = (item.before for item in diff.having("same", "partial"))
    lacks_values = any(is_built(before) and not before.snapshot.has_values for before in befores)
    diff = replace(
        diff,
        comparisons=[_noting_old_format(item, again) for item in comparisons],
        recorded_at=list(_recorded_at(session, case_origins.values())),
        to_add_values=again if lacks_values else None,
    )
    diff = _with_code_not_run(session, diff, _bases_of_unchanged(session, diff))
    if diff.exit_code != Exit.FOUND:
        return diff
    return replace(diff, accept=next_steps.accept_command(session, arguments, diff))


def _recorded_at(session: Session, origins: Iterable[Origin]) -> Iterator[Revision]:
    for name, commit in dict.fromkeys((origin.revision, origin.commit) for origin in origins):
        with contextlib.suppress(ShapeguardError):
            if name.startswith("pypi:"):
                yield session.resolver.resolve(name)
            elif commit and (revision := session.resolver.find(commit)):
                yield revision


def _bases_of_unchanged(session: Session, diff: Diff) -> Iterator[Revision]:
    """Yield the commits at which the unchanged cases were recorded, as far as the repository has them."""
    origins = {diff.origins[item.case].commit for item in diff.having("same") if item.case in diff.origins}
    if not diff.revision.is_environment and all(part.commit for part in diff.revision.each_part):
        yield from filter(None, map(session.resolver.find, sorted(filter(None, origins))))


def _with_code_not_run(session: Session, diff: Diff, bases: Iterable[Revision]) -> Diff:
    """Add the lines that have changed since the `bases`, and that no case has run. They qualify any "unchanged"."""
    if not diff.having("same"):
        return diff
    found = {item for base in bases for item in session.examiner.code_not_run(base, diff.revision, diff.comparisons)}
    return replace(diff, code_not_run=sorted(found, key=lambda item: (item.file, item.lines)))


def _noting_old_format(item: Comparison, to_record_again: str) -> Comparison:
    if not item.case or item.case.format == FORMAT:
        return item
    lacking = "losses, gradients, state, updates, initial values, draws, further batches and aliases in checkpoints"
    notes = [f"A golden of format 1 lacks {lacking}. To add them: {to_record_again}"]
    faults = item.after.format_1_faults if isinstance(item.after, Build) else ()
    notes += [
        f"The shapeguard that recorded the golden {fault}, which is not the revision's fault." for fault in faults
    ]
    return replace(item, golden_notes=notes)


def _refuse_empty_selection(comparisons: list[Comparison], corpus: Corpus, selection: Selection) -> None:
    """Raise where nothing could have been found, so that an empty folder or a misspelt layer is not "no change"."""
    if not comparisons and not corpus.is_preselected:
        raise corpus.no_network_error()
    if selection.kind in RUN_KINDS and not any(item.case and item.case.values for item in comparisons):
        raise UsageError(f"--kind {selection.kind} needs the networks to be run. Add --values.")
    names = {layer.name for item in comparisons for side in (item.before, item.after) for layer in layers_of(side)}
    runs = (item.after.snapshot.run for item in comparisons if isinstance(item.after, Build))
    if selection.layer and names and selection.layer not in {*names, *(run.name for run in runs if run)}:
        raise UsageError(f"no case has a layer {selection.layer!r}. `shapeguard show CONFIG` lists the names.")
