"""`record`: writes a golden for each case that built or failed to. An unfinished case keeps its old golden."""

from dataclasses import replace

from shapeguard.commands import golden_cases
from shapeguard.commands.session import Session, existing
from shapeguard.compare.cases import compare_case
from shapeguard.core.results import Builds, Recording
from shapeguard.core.revision import Origin
from shapeguard.golden.folder import Slot
from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.settings.options import RecordArguments


def run(session: Session, arguments: RecordArguments) -> Recording:
    goldens, selection = session.goldens(arguments.golden), session.selection()
    # This refuses a damaged manifest before any work is done.
    goldens.origins()
    revision = session.resolver.resolve(arguments.rev)
    corpus = golden_cases.corpus(session, arguments.configs, goldens, revision)
    old = goldens.salvage(goldens.slot(case).name for case in corpus.cases)
    had_values = {slot for slot in old if any(layer.values or layer.not_run for layer in old[slot].layers)}
    # A golden keeps its modes, its values and its step, unless the user gives others.
    cases = []
    for case in golden_cases.with_recorded_modes(corpus.cases, goldens, old):
        before = old.get(slot := goldens.slot(case))
        step = before.step if before and case.step is None else case.step
        cases.append(
            replace(case, values=True if case.values is None and slot in had_values else case.values, step=step)
        )
    outcomes = session.build(revision, cases)
    built = existing(outcomes)
    orphans = golden_cases.orphans(corpus, goldens, everywhere=not arguments.configs)
    if not built and not corpus.is_preselected and not (arguments.prune and orphans):
        raise corpus.no_network_error()
    snapshots: dict[Slot, Snapshot | None] = {goldens.slot(case): None for case in outcomes if case not in built}
    # To tell what has changed, a case is also built as its golden was, if that was in another way.
    as_before = {
        case: replace(case.as_required(), format=before.format, step=before.step)
        for case in built
        if (before := old.get(goldens.slot(case))) and (before.format, before.step) != (case.format, case.step)
    }
    rebuilt = session.build(revision, list(as_before.values()))
    comparisons = []
    for case, outcome in built.items():
        if isinstance(outcome, Build):
            before = old.get(slot := goldens.slot(case))
            comparable = rebuilt[as_before[case]] if case in as_before else outcome
            comparisons.append(compare_case(case, Build(before) if before else None, comparable, selection))
            # The last digits of values differ between machines, and alone do not justify rewriting a file.
            stays = before and not comparisons[-1].changes and _equal_but_for_numbers(before, outcome.snapshot)
            snapshots[slot] = before if stays else outcome.snapshot
    origin = Origin(revision.spec, session.resolver.stated_commit(revision), revision.versions)
    gone = [golden_cases.config_name(goldens, name) for name in orphans]
    goldens.write(snapshots, origin, session.cache / "locks", remove=orphans if arguments.prune else ())
    lost_values = [case for case in built if not case.values and goldens.slot(case) in had_values]
    builds = Builds(revision, built, corpus.left_out_beside(built))
    pruned, kept = (gone, []) if arguments.prune else ([], gone)
    return Recording(builds, goldens.folder, comparisons, lost_values, pruned, kept, selection.strict)


def _equal_but_for_numbers(one: Snapshot, other: Snapshot) -> bool:
    def rest(snapshot: Snapshot) -> object:
        layers = [(replace(layer, values=None), layer.values and layer.values.seeded) for layer in snapshot.layers]
        run = snapshot.run and replace(snapshot.run, measurements=())
        measurements = snapshot.run.measurements if snapshot.run else ()
        subjects = [(item.layer, item.kind, item.subject, item.batch, item.not_run) for item in measurements]
        return replace(snapshot, layers=(), run=run), layers, subjects

    return one == other or rest(one) == rest(other)
