"""The text of the commands that describe the layers at one revision: `show` and `check`."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import get_args

from shapeguard.core.comparison import is_built
from shapeguard.core.results import Builds, Check, LawResult
from shapeguard.probe.protocol.messages import Build, Law
from shapeguard.probe.protocol.snapshot import Layer
from shapeguard.report import folding, sentences
from shapeguard.report.errors import brief
from shapeguard.report.layer_table import layer_rows
from shapeguard.report.plain import EVERY_ITEM, counted, cut, join, listing, most_items, table

_FEWEST_FOLDED_ROWS = 4


def show(builds: Builds, verbose: bool) -> str:
    blocks: list[Iterable[str]] = []
    for case, outcome in builds.outcomes.items():
        if is_built(outcome):
            stand_ins = [f"Stand-ins: {', '.join(outcome.stand_ins)}."] if outcome.stand_ins else []
            blocks.append([f"{case.label} at {builds.revision.label}", *_layer_table(outcome, verbose), *stand_ins])
            blocks += [
                table(_batch_rows(outcome)),
                [
                    *sentences.not_run(sentences.vacuous(outcome), verbose),
                    *sentences.not_exercised([(case.label, outcome.not_exercised)], verbose),
                ],
            ]
        else:
            blocks.append([sentences.failure_line(case.label, outcome, verbose)])
    return join(*blocks)


def _layer_table(build: Build, verbose: bool) -> Iterator[str]:
    """Yield the table of layers, in which the first of a run of like blocks stands for all."""
    layers, cells = {layer.name: layer for layer in build.snapshot.layers}, layer_rows(build)
    heading = list(cells[0]) if cells else ["layer"]
    rows = [[_cell(column, items, verbose) for column, items in row.items()] for row in cells]

    def content(block: dict[str, str]) -> Hashable:
        return frozenset((rest, *_form(layers[name])) for name, rest in block.items())

    hidden, notes = set[str](), {}
    for run in () if verbose else folding.runs(list(layers), content):
        (number, first), *_ = run.blocks.items()
        if len(run.names) - len(first) >= _FEWEST_FOLDED_ROWS:
            hidden.update(name for name in run.names if name not in first)
            notes[next(iter(first))] = f"-- {run} have the same layers and shapes; {number} is shown, and -v shows all"
    shown = [heading, *(row for row in rows if row[0] not in hidden)]
    for row, line in zip(shown, table(shown), strict=True):
        yield from [notes[row[0]], line] if row[0] in notes else [line]


def _cell(column: str, items: list[str], verbose: bool) -> str:
    text = listing(items, 3 if column == "from" and not verbose else len(items))
    return brief(text, verbose) if column == "values" else text


def _form(layer: Layer) -> tuple[Hashable, ...]:
    variables = tuple(item.type_text for item in layer.variables)
    return layer.layer_class, layer.shape, layer.dtype, layer.sparseness, variables, layer.not_run


def _batch_rows(build: Build) -> list[list[str]]:
    """Return a table of the batches that were run, with the losses on each."""
    if not (run := build.snapshot.run):
        return []
    results: dict[str, list[str]] = defaultdict(list)
    for item in run.measurements:
        if item.fails:
            results[item.batch].append(f"{item.layer} fails")
        elif item.kind == "loss" and item.numbers and (key := next(iter({"sum", "total"} & set(item.numbers)), None)):
            number = item.numbers[key]
            results[item.batch].append(
                f"{'total' if key == 'total' else item.layer} {'not finite' if number is None else f'{number:.5g}'}"
            )
    return [
        ["batch", "sequences", "losses"],
        *([name, text, ", ".join(results[name])] for name, text in run.batches.items()),
    ]


def check(result: Check, verbose: bool) -> str:
    most, builds = most_items(verbose), result.builds
    groups: dict[tuple[str, str, str], list[LawResult]] = defaultdict(list)
    for item in result.violations:
        groups[item.trial.law, item.trial.layer_class, item.trial.message].append(item)
    failures = sentences.failure_lines(builds, verbose)
    handling = [
        [name, *(" or ".join(row[key]) for key in ("n_out", "out_type"))] for name, row in result.handling.items()
    ]
    found = f"{counted(len(result.violations), 'violation')} in {counted(len(builds.outcomes) - len(failures), 'case')}"
    accepted = f", and {len(result.accepted)} that the settings accept" if result.accepted else ""
    ending = [f"{found} at {builds.revision.label}{accepted}."]
    if not all(case.values for case in builds.outcomes):
        ending.append("The numbers were not checked; --values does that.")
    return join(
        *(_violation(group, most) for group in groups.values()),
        table([["class", "a wrong n_out", "a wrong out_type"], *handling]) if handling else [],
        _tally(result),
        _not_tried(result) if verbose else [],
        cut(failures, 4 * most),
        [*ending, *sentences.left_out_lines(builds.left_out, most)],
    )


def _violation(group: list[LawResult], most: int) -> Iterator[str]:
    (case, trial, _), *others = group
    yield case.label
    yield f"  {trial.layer} ({trial.layer_class}) violates {trial.law}: {trial.message}"
    yield from (f"      {brief(result, most == EVERY_ITEM)}" for result in trial.results)
    if trial.remedy:
        yield f"    remedy: {trial.remedy}"
    if others:
        places = [item.trial.layer + ("" if item.case == case else f" in {item.case.label}") for item in others]
        yield f"    the same in {counted(len(others), 'more layer')}: {listing(places, most)}"


def _tally(result: Check) -> Iterator[str]:
    counts: Counter[tuple[str, str]] = Counter()
    counts.update((item.trial.law, "accepted" if item.accepted else item.trial.outcome) for item in result.results)
    outcomes = ["holds", "violated", "accepted", "not_tried"]
    rows = [[law, *(str(counts[law, outcome]) for outcome in outcomes)] for law in get_args(Law)]
    return table([["law", *(outcome.replace("_", " ") for outcome in outcomes)], *rows])


def _not_tried(result: Check) -> Iterator[str]:
    reasons = defaultdict(list)
    for case, trial, _ in result.results:
        if trial.outcome == "not_tried":
            reasons[case.label, trial.law, trial.message].append(trial.layer)
    return (f"{case}: {law} not tried on {', '.join(layers)}: {why}" for (case, law, why), layers in reasons.items())
