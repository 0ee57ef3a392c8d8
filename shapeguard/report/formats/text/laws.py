"""The plain text of `check` and `fuzz`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import get_args

from shapeguard.commands.check import Check, LawResult
from shapeguard.commands.fuzz import Fuzzing
from shapeguard.core.comparison import is_built
from shapeguard.probe.protocol.messages import Law, Unfinished
from shapeguard.report import plain
from shapeguard.report import sentences as summary
from shapeguard.report.causes import counted, listing
from shapeguard.report.formats import text


def check(result: Check, verbose: bool) -> str:
    most, builds = plain.most_items(verbose), result.builds
    alike: dict[tuple[str, str, str], list[LawResult]] = defaultdict(list)
    for item in result.violations:
        alike[item.trial.law, item.trial.layer_class, item.trial.message].append(item)
    troubles = [summary.trouble(case.label, item) for case, item in builds.outcomes.items() if not is_built(item)]
    handling = [
        [name, *(" or ".join(row[key]) for key in ("n_out", "out_type"))] for name, row in result.handling.items()
    ]
    found = f"{counted(len(result.violations), 'violation')} in {counted(len(builds.outcomes) - len(troubles), 'case')}"
    accepted = f", and {len(result.accepted)} that the settings accept" * bool(result.accepted)
    ending = [f"{found} at {builds.revision.label}{accepted}."]
    if not all(case.values for case in builds.outcomes):
        ending.append("The numbers were not checked; --values does that.")
    return plain.join(
        *(_violation(group, most) for group in alike.values()),
        plain.table([["class", "a wrong n_out", "a wrong out_type"], *handling]) if handling else [],
        _tally(result),
        _not_tried(result) if verbose else [],
        plain.cut(troubles, 4 * most),
        [*ending, *summary.passed_over(builds.passed_over, most), *builds.remarks],
    )


def _violation(group: list[LawResult], most: int) -> Iterator[str]:
    first, *others = group
    trial = first.trial
    yield first.case.label
    yield f"  {trial.layer} ({trial.layer_class}) violates {trial.law}: {trial.message}"
    yield from (f"      {result}" for result in trial.results)
    if trial.remedy:
        yield f"    remedy: {trial.remedy}"
    if others:
        places = [item.trial.layer + f" in {item.case.label}" * (item.case != first.case) for item in others]
        yield f"    the same in {counted(len(others), 'more layer')}: {listing(places, most)}"


def _tally(result: Check) -> Iterator[str]:
    counts: Counter[tuple[str, str]] = Counter(
        (item.trial.law, "accepted" if item.accepted else item.trial.outcome) for item in result.verdicts
    )
    outcomes = ["holds", "violated", "accepted", "not_tried"]
    rows = [[law, *(str(counts[law, outcome]) for outcome in outcomes)] for law in get_args(Law)]
    return plain.table([["law", *(outcome.replace("_", " ") for outcome in outcomes)], *rows])


def _not_tried(result: Check) -> Iterator[str]:
    reasons = defaultdict(list)
    for item in result.verdicts:
        if item.trial.outcome == "not_tried":
            reasons[item.case.label, item.trial.law, item.trial.message].append(item.trial.layer)
    return (f"{case}: {law} not tried on {', '.join(layers)}: {why}" for (case, law, why), layers in reasons.items())


def fuzz(result: Fuzzing, verbose: bool) -> str:
    most = plain.most_items(verbose)
    blocks = []
    for find in result.finds:
        first, *others = text.changes([(f"{find.file} ({find.mode})", find.changes)], result.strict, most)
        blocks += [
            [*first, f"    {counted(find.layers, 'layer')}; seen in {counted(find.networks, 'network')}"],
            *others,
        ]
    tried = result.comparisons
    sides = [side for item in tried for side in (item.before, item.after)]
    troubles = [summary.trouble("a network", side) for side in sides if isinstance(side, Unfinished)]
    ends = f"From {result.good.label} to {result.bad.label}, with seed {result.seed}"
    found = f"{counted(len(result.finds), 'cause')} in {counted(len(tried), 'network')}"
    ending = [f"{ends}: {found}, of which {result.built} built at both."]
    if partial := sum(item.status == "partial" for item in tried):
        ending.append(f"{counted(partial, 'network')} had layers that were not run.")
    if result.favoured:
        ending.append(f"Favoured, as their code differs: {listing(result.favoured, 2 * most)}.")
    if not result.finds:
        ending += summary.values_note(item.case for item in tried)
    return plain.join(*blocks, plain.cut(troubles, most), ending)
