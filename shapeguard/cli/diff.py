from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from shapeguard.cli import shared
from shapeguard.cli.shared import ReportFormat
from shapeguard.core.errors import Exit, ShapeguardError
from shapeguard.settings.options import Options

if TYPE_CHECKING:
    from shapeguard.api import Diff


def diff(
    options: Options,
    configs: shared.Configs = None,
    rev: shared.Rev = None,
    golden: shared.Golden = None,
    base: Annotated[str | None, Option(metavar="REV", help="Compare with this revision, not with goldens.")] = None,
    base_set: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="As --set, for --base alone.")] = None,
    strict: shared.Strict = None,
    layer: shared.OnlyLayer = None,
    kind: shared.OnlyKind = None,
    bisect: Annotated[bool, Option("--bisect", help="Find the commit that made each change.")] = False,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Write report.html, summary.md, junit.xml and result.json here.")
    ] = None,
    git_bisect: Annotated[bool, Option("--git-bisect", help="Use the exit codes of `git bisect run`.")] = False,
    form: shared.ReportFormatOption = ReportFormat.text,
) -> int:
    """Compare a revision with the goldens, or with another revision."""
    from shapeguard.cli import running
    from shapeguard.report import folder, formats

    if report:
        folder.write_failure(report, "The run was interrupted, or has not ended yet.")
    try:
        overrides = shared.parse_overrides("--base-set", base_set)
        with running.open_guard(options) as guard:
            result = guard.diff(
                configs or [],
                rev=rev,
                golden=golden,
                base=base,
                base_overrides=overrides,
                strict=strict,
                layer=layer,
                kind=shared.plain(kind),
                bisect=bisect,
            )
    except (ShapeguardError, OSError) as error:
        if report:
            folder.write_failure(report, str(error))
        if failure := formats.failed(form, str(error)):
            print(failure)
        raise
    print(formats.render(form, result, options.verbose))
    if report:
        folder.write(report, result)
    if options.verbose:
        running.print_tracebacks(
            (item.label, side) for item in result.comparisons for side in (item.before, item.after)
        )
    return _git_verdict(result, seeks_failure=kind == "build") if git_bisect else result.exit_code


def _git_verdict(result: "Diff", seeks_failure: bool) -> int:
    """A case that stops building cannot tell whether it has changed, unless that is the change sought."""
    if result.having("unfinished", "new", "missing"):
        return Exit.ABORT
    changed = result.having("changed")
    if any(seeks_failure or item.changes[0].kind != "build" for item in changed):
        return Exit.FOUND
    one_sided = result.left_open or any(item.builds_on_one_side for item in result.comparisons)
    return Exit.SKIP if one_sided or not result.having("same") else Exit.OK
