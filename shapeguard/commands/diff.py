import dataclasses
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shapeguard.commands.recorded import in_recorded_modes, missing, orphans, recorded_corpus
from shapeguard.commands.session import Configs, Session, no_network
from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Comparison, Culprit, SearchResult, Status, is_passed_over
from shapeguard.core.errors import Exit, UnfinishedError, UntestableError, UsageError
from shapeguard.core.revision import Origin, Revision
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.settings.discovery import Corpus


@dataclass(frozen=True)
class Diff:
    base: Revision | Path
    """The old side: a revision, or the folder of goldens."""
    revision: Revision
    comparisons: list[Comparison]
    passed_over: list[str]
    strict: bool
    environment: dict[str, str]
    remarks: list[str] = field(default_factory=list)
    origins: dict[Case, Origin] = field(default_factory=dict)
    """Where each case's golden was recorded."""
    accept: str | None = None
    """The command that makes the new side the goldens."""
    trace: SearchResult | None = None
    """If the changes were bisected."""

    @property
    def changes(self) -> list[Change]:
        return [change for item in self.comparisons for change in item.changes]

    @property
    def culprits(self) -> list[Culprit]:
        return self.trace.culprits if self.trace else []

    @property
    def exit_code(self) -> Exit:
        if self.left_open:
            return Exit.UNFINISHED
        if self.having("changed", "new", "missing"):
            return Exit.FOUND
        return Exit.OK if self.having("same") else Exit.UNFINISHED

    def having(self, *statuses: Status) -> list[Comparison]:
        return [item for item in self.comparisons if item.status in statuses]

    @property
    def left_open(self) -> list[Comparison]:
        return [item for item in self.comparisons if item.is_unfinished]


def against_revision(
    session: Session,
    configs: Configs,
    base: Revision,
    revision: Revision,
    selection: Selection,
    base_overrides: Mapping[str, str] | None = None,
) -> Diff:
    corpus = session.corpus(configs)

    def sides(cases: list[Case]) -> dict[Case, tuple[Build | Unfinished, Build | Unfinished]]:
        olds = [case.with_overrides(base_overrides or {}) for case in cases]
        try:
            before, after = session.runner.require([(base, olds), (revision, cases)])
        except UntestableError as error:
            # Only the new side may be skipped by whoever is bisecting with this command.
            raise UnfinishedError(str(error)) if error.revision_spec == base.spec else error from None
        return {case: (before[old], after[case]) for case, old in zip(cases, olds, strict=True)}

    cases = [
        case.as_required() if any(map(is_passed_over, pair)) else case
        for case, pair in sides(corpus.cases).items()
        if not all(map(is_passed_over, pair))
    ]
    comparisons = [compare_case(case, *pair, selection) for case, pair in sides(cases).items()]
    _check_subject(comparisons, corpus, selection)
    return Diff(
        base,
        revision,
        comparisons,
        corpus.without(cases),
        selection.strict,
        revision.versions,
        corpus.remarks(),
    )


def against_goldens(
    session: Session, configs: Configs, golden: Path | None, revision: Revision, selection: Selection
) -> Diff:
    goldens = session.goldens(golden)
    corpus = recorded_corpus(session, configs, goldens)
    if not goldens.exists and corpus.named:
        raise UsageError(
            f"{goldens.folder} holds no goldens. Write them with `shapeguard record`, or compare with --base REV."
        )
    recorded = goldens.read(goldens.slot(case).name for case in corpus.cases)
    wanted = in_recorded_modes(corpus.cases, goldens, list(recorded))
    cases = [
        case.as_required() if is_passed_over(outcome) else case
        for case, outcome in session.runner.require([(revision, wanted)])[0].items()
        if not is_passed_over(outcome) or goldens.slot(case) in recorded
    ]
    comparisons = []
    for case, outcome in session.runner.require([(revision, cases)])[0].items():
        snapshot = recorded.get(goldens.slot(case))
        comparisons.append(compare_case(case, Build(snapshot) if snapshot else None, outcome, selection))
    comparisons += missing(orphans(corpus, goldens, everywhere=not configs), goldens)
    _check_subject(comparisons, corpus, selection)
    others = session.runner.require([(revision, set(corpus.cases) - set(wanted))])[0]
    remarks = corpus.remarks()
    if labels := sorted(case.label for case, outcome in others.items() if not is_passed_over(outcome)):
        more = f" and {len(labels) - 3} more" * (len(labels) > 3)
        remarks.append(f"Not compared, as the golden has only other modes: {', '.join(labels[:3])}{more}.")
    known = goldens.origins()
    origins = {case: known[slot] for case in cases if (slot := goldens.slot(case)) in known}
    accept = _accepting(session, configs, golden, revision, prune=any(item.status == "missing" for item in comparisons))
    versions = revision.versions
    return Diff(
        goldens.folder,
        revision,
        comparisons,
        corpus.without(cases),
        selection.strict,
        versions,
        remarks,
        origins,
        accept,
    )


def _accepting(session: Session, configs: Configs, golden: Path | None, revision: Revision, *, prune: bool) -> str:
    names = [item.config.name if isinstance(item, Case) else str(item) for item in configs]
    words = ["shapeguard", "record", *("./" * name.startswith("-") + name for name in dict.fromkeys(names))]
    words += ["--rev", revision.label if revision.kind == "commit" else revision.spec]
    words += ["--golden", str(golden)] * bool(golden)
    options = session.options
    if options.repo and Path(options.repo).absolute().is_relative_to(session.cache):
        # The nightly job's own clone is not on the machine of whoever reads its report.
        options = dataclasses.replace(options, repo="../returnn")
    return shlex.join([*words, *options.flags(), *["--prune"] * prune])


def _check_subject(comparisons: list[Comparison], corpus: Corpus, selection: Selection) -> None:
    """Neither an empty folder nor a misspelt `--layer` may read as "no change"."""
    if not comparisons and corpus.named:
        raise no_network(corpus)
    sides = (side for item in comparisons for side in (item.before, item.after) if isinstance(side, Build))
    names = {layer.name for side in sides for layer in side.snapshot.layers}
    if selection.kind in ("values", "lengths") and not any(item.case and item.case.values for item in comparisons):
        raise UsageError(f"--kind {selection.kind} needs the networks to be run. Add --values.")
    if selection.layer and names and selection.layer not in names:
        raise UsageError(f"no case has a layer {selection.layer!r}. `shapeguard show CONFIG` lists the names.")
