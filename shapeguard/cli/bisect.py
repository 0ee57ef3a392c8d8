from importlib import metadata
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shapeguard.cli import shared
from shapeguard.cli.shared import Exit, ReportFormat, note
from shapeguard.errors import UsageError
from shapeguard.files import check_writable, publish
from shapeguard.jobs import bisect as job
from shapeguard.jobs import dossier
from shapeguard.jobs.session import Options
from shapeguard.report import json, markdown, text


def bisect(
    options: Options,
    good: Annotated[str, Argument(metavar="GOOD", help="A git revision, a date or pypi:VERSION.")],
    bad: Annotated[str, Argument(metavar="BAD", help="The same, or worktree.")],
    configs: shared.Configs = None,
    strict: shared.Strict = None,
    layer: shared.OnlyLayer = None,
    kind: shared.OnlyKind = None,
    scan: Annotated[bool, Option("--scan", help="Build every revision, to find changes that were undone.")] = False,
    first_parent: Annotated[bool, Option("--first-parent", help="Blame merges, not commits on branches.")] = False,
    reduce: Annotated[Path | None, Option(metavar="FILE", help="Write a small config that shows the change.")] = None,
    log: Annotated[Path | None, Option(metavar="FILE", help="Write a log for `git bisect replay`.")] = None,
    form: shared.ReportFormatOption = ReportFormat.text,
) -> int:
    """Find the commit or release that made each change between two revisions."""
    with shared.open_session(options) as session:
        _check_outputs(
            {"--reduce": reduce, "--log": log}, [case.config.path for case in session.corpus(configs or []).cases]
        )
        selection = session.selection(strict, layer, shared.plain(kind))
        ends = session.sources.resolve(good), session.sources.resolve(bad)
        result = job.bisect(session, configs or [], *ends, selection, first_parent=first_parent, whole_range=scan)
        reduction = dossier.reduced(session, result, selection) if reduce else None
        patches = [dossier.patch(session, culprit) for culprit in result.culprits] if form == "markdown" else []
        versions = {"shapeguard": metadata.version("shapeguard"), **session.environment.versions}
    if form == "json":
        print(json.dump(json.bisection(result, reduction, reduce)))
    elif form == "markdown":
        print(markdown.bisection(result, patches, reduction, reduce, versions))
    else:
        print(text.bisection(result, reduction, reduce, options.verbose))
    if reduce and reduction and reduction.text:
        publish(reduce, reduction.text.encode())
    if log:
        if replay := dossier.replay_log(result, first_parent):
            publish(log, replay.encode())
        else:
            note(f"{log} is not written, as no culprit is a commit.")
    if options.verbose:
        comparisons = result.ends.comparisons
        shared.print_tracebacks((item.label, side) for item in comparisons for side in (item.before, item.after))
    if not result.is_complete:
        return Exit.UNFINISHED
    return Exit.OK if result.culprits else Exit.FOUND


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
