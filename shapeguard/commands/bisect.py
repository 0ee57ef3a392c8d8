from dataclasses import dataclass, field
from pathlib import Path

from shapeguard.commands import bug_report as dossier
from shapeguard.commands.culprits import trace
from shapeguard.commands.diff import Diff, against_revision
from shapeguard.commands.session import Configs, Session
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Culprit, Reduction, SearchResult
from shapeguard.core.errors import Exit, UsageError
from shapeguard.core.revision import Revision
from shapeguard.system.files import check_writable, publish


@dataclass(frozen=True)
class Bisection:
    good: Revision
    ends: Diff
    trace: SearchResult
    revisions_built: int
    reduction: Reduction | None = None
    reduced_file: Path | None = None
    patches: list[dossier.Patch] = field(default_factory=list)
    """One for each culprit, if they were asked for."""

    @property
    def culprits(self) -> list[Culprit]:
        return self.trace.culprits

    @property
    def exit_code(self) -> Exit:
        """0 if every change was traced to one revision and no case was left open, and 1 if there is no change."""
        compared = self.culprits or self.ends.having("same", "changed")
        left_open = self.trace.flaky or self.trace.unconfirmed or self.ends.left_open
        if not compared or left_open or not all(culprit.is_exact for culprit in self.culprits):
            return Exit.UNFINISHED
        return Exit.OK if self.culprits else Exit.FOUND


def bisect(
    session: Session,
    configs: Configs,
    ends: tuple[str, str],
    selection: Selection,
    *,
    first_parent: bool,
    scan: bool,
    reduce: Path | None,
    log: Path | None,
    patches: bool,
) -> Bisection:
    _check_outputs({"--reduce": reduce, "--log": log}, [case.config.path for case in session.corpus(configs).cases])
    good, bad = map(session.resolver.resolve, ends)
    span = session.resolver.span(good, bad, first_parent=first_parent)
    session.runner.start_search()
    diff = against_revision(session, configs, good, bad, selection)
    found = trace(session, span, diff.comparisons, selection, whole_range=scan)
    built = len(session.runner.built)
    reduction = dossier.reduced(session, good, diff, found.culprits, selection) if reduce else None
    if reduce and reduction and reduction.text:
        publish(reduce, reduction.text.encode())
    if log and (replay := dossier.replay_log(found.culprits, first_parent)):
        publish(log, replay.encode())
    hunks = [dossier.patch(session, culprit) for culprit in found.culprits if patches]
    return Bisection(good, diff, found, built, reduction, reduce, hunks)


def _check_outputs(outputs: dict[str, Path | None], configs: list[Path]) -> None:
    """Before the search, so that its result is not lost to a mistyped name."""
    taken = {path.resolve() for path in configs}
    for flag, path in outputs.items():
        if path is None:
            continue
        if path.is_dir() or path.resolve() in taken:
            raise UsageError(f"{flag} {path} would overwrite a config, a folder or another output. Give a new name.")
        check_writable(flag, path)
        taken.add(path.resolve())
