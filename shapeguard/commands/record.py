"""`record`: writes a golden for each case that built or failed to. An unfinished case keeps its old golden."""

from collections.abc import Mapping
from dataclasses import replace

from shapeguard.commands import golden_cases
from shapeguard.commands.session import Outcomes, Session, existing, refuse_misfits
from shapeguard.core.case import Case
from shapeguard.core.comparison import Comparison, is_built, is_passed_over
from shapeguard.core.results import Builds, Recording
from shapeguard.core.revision import Origin, Revision
from shapeguard.examine.examiner import Side
from shapeguard.golden.folder import Goldens, Slot
from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.settings.options import RecordArguments


def run(session: Session, arguments: RecordArguments) -> Recording:
    goldens = session.goldens(arguments.golden)
    goldens.check_manifest()
    revision = session.resolver.resolve(arguments.rev)
    corpus = golden_cases.corpus(session, arguments.configs, goldens, revision)
    names = {goldens.slot(case).name for case in corpus.cases}
    old = goldens.salvage(names)
    damaged = goldens.settings_of_damaged(names - {slot.name for slot in old})
    outcomes = _build_as_recorded(session, revision, corpus.cases, goldens, damaged | old)
    built = existing(outcomes)
    refuse_misfits(built.items())
    befores = {case: golden_cases.to_replace(case, old.get(goldens.slot(case))) for case in outcomes}
    orphans = golden_cases.orphans(corpus, goldens, everywhere=not arguments.configs)
    if not built and not corpus.is_preselected and not (arguments.prune and orphans):
        raise corpus.no_network_error()
    comparisons = _compared(session, revision, built, befores)
    broken = [case for case, item in comparisons.items() if item.stops_being_guarded]
    broken += [case for case, before in befores.items() if case not in built and before and not before.failure]
    kept = broken if arguments.keep_built else []
    snapshots: dict[Case, Snapshot | None] = {case: None for case in outcomes if case not in built}
    for case, outcome in built.items():
        if isinstance(outcome, Build):
            snapshots[case] = _golden(case, outcome.snapshot, befores[case], comparisons[case])
    written = {goldens.slot(case): snapshot for case, snapshot in snapshots.items() if case not in kept}
    # What is installed will be gone after an upgrade, and a search can then start from its release.
    spec = f"pypi:{revision.release}" if revision.spec == "installed" and revision.release else revision.spec
    origin = Origin(spec, session.resolver.stated_commit(revision), revision.versions)
    goldens.write(written, origin, session.cache / "locks", remove=orphans if arguments.prune else ())
    had_values = (case for case in comparisons if case not in kept and (before := befores[case]) and before.has_values)
    gone = [golden_cases.config_name(goldens, name) for name in orphans]
    return Recording(
        Builds(revision, built, corpus.left_out_beside(built)),
        goldens.folder,
        list(comparisons.values()),
        without_values=[case for case in had_values if not case.values],
        pruned=gone if arguments.prune else [],
        orphans=[] if arguments.prune else gone,
        strict=session.selection().strict,
        unguarded=[] if arguments.keep_built else broken,
        kept=kept,
    )


def _build_as_recorded(
    session: Session, revision: Revision, cases: list[Case], goldens: Goldens, recorded: Mapping[Slot, Snapshot]
) -> Outcomes:
    """Build with each golden's modes, values and step, unless the user gives others. New modes follow the old."""
    by_name = {slot.name: snapshot for slot, snapshot in recorded.items()}
    slots = {case: goldens.slot(case) for case in golden_cases.with_recorded_modes(cases, goldens, recorded)}
    settled = [_with_settings_of(recorded.get(slot) or by_name.get(slot.name), case) for case, slot in slots.items()]
    outcomes = session.build(revision, settled)
    return _with_failing_modes(
        session, revision, outcomes, {case for case in outcomes if goldens.slot(case) in recorded}
    )


def _with_settings_of(golden: Snapshot | None, case: Case) -> Case:
    if golden is None:
        return case
    values = True if case.values is None and golden.has_values else case.values
    return replace(case, values=values, step=golden.step if case.step is None else case.step)


def _with_failing_modes(session: Session, revision: Revision, outcomes: Outcomes, recorded: set[Case]) -> Outcomes:
    """Build as required the recorded modes that were passed over only because the config failed early."""
    working = {case.config for case, outcome in outcomes.items() if is_built(outcome)}

    def has_failed(case: Case) -> bool:
        outcome = outcomes[case]
        failure = outcome.snapshot.failure if isinstance(outcome, Build) and is_passed_over(outcome) else None
        return failure is not None and not (failure.is_absence and case.config in working)

    required = {case: case.as_required() for case in recorded if has_failed(case)}
    rebuilt = session.build(revision, list(required.values()))
    return {
        required.get(case, case): rebuilt[required[case]] if case in required else outcomes[case] for case in outcomes
    }


def _compared(
    session: Session, revision: Revision, built: Outcomes, goldens: Mapping[Case, Snapshot | None]
) -> dict[Case, Comparison]:
    """Compare each finished case with its golden. For that, it is also built as the golden was, if that differs."""
    as_before = {
        case: replace(case.as_required(), format=before.format, step=before.step)
        for case in built
        if (before := goldens[case]) and (before.format, before.step) != (case.format, case.step)
    }
    outcomes = built | session.build(revision, list(as_before.values()))
    finished = {case: as_before.get(case, case) for case, outcome in built.items() if isinstance(outcome, Build)}
    pairs = [(goldens[case], Side(revision, like, outcomes[like])) for case, like in finished.items()]
    comparisons = session.examiner.compare(pairs, session.selection(impact=False))
    return {case: replace(item, case=case) for case, item in zip(finished, comparisons, strict=True)}


def _golden(case: Case, snapshot: Snapshot, before: Snapshot | None, comparison: Comparison) -> Snapshot:
    """Return what to store for a case that has built to `snapshot`, in place of the golden `before`."""
    working = before and (before.last_working or before)
    # This was built in the golden's format, in which it will be compared when the case works again.
    comparable = comparison.after.snapshot if isinstance(comparison.after, Build) else snapshot
    has_same_settings = working and working.step == snapshot.step and (case.values or not working.has_values)
    if working and has_same_settings and comparable.fails_where(working):
        snapshot = replace(comparable, last_working=working)
    if snapshot.failure:
        return replace(snapshot, with_values=bool(case.values))
    # The last digits of values differ between machines, and alone do not justify rewriting a file.
    return before if before and not comparison.changes and _equal_but_for_numbers(before, snapshot) else snapshot


def _equal_but_for_numbers(one: Snapshot, other: Snapshot) -> bool:
    def rest(snapshot: Snapshot) -> object:
        layers = [(replace(layer, values=None), layer.values and layer.values.seeded) for layer in snapshot.layers]
        run = snapshot.run and replace(snapshot.run, measurements=())
        measurements = snapshot.run.measurements if snapshot.run else ()
        subjects = [(item.layer, item.kind, item.subject, item.batch, item.not_run) for item in measurements]
        return replace(snapshot, layers=(), run=run), layers, subjects

    return one == other or rest(one) == rest(other)
