from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shapeguard.cli import shared
from shapeguard.cli.shared import ReportFormat
from shapeguard.settings.options import Options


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
    from shapeguard.cli import running
    from shapeguard.report import formats

    with running.open_guard(options) as guard:
        result = guard.bisect(
            good,
            bad,
            configs or [],
            strict=strict,
            layer=layer,
            kind=shared.plain(kind),
            scan=scan,
            first_parent=first_parent,
            reduce=reduce,
            log=log,
            patches=form == "markdown",
        )
    print(formats.render(form, result, options.verbose))
    if log and not any(culprit.after.kind == "commit" for culprit in result.culprits):
        running.note(f"{log} is not written, as no culprit is a commit.")
    if options.verbose:
        comparisons = result.ends.comparisons
        running.print_tracebacks((item.label, side) for item in comparisons for side in (item.before, item.after))
    return result.exit_code
