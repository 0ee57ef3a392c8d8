from typing import Annotated

from typer import Option

from shapeguard.cli import shared
from shapeguard.cli.shared import Exit, ReportFormat
from shapeguard.errors import UsageError
from shapeguard.jobs.diff import Diff, against_goldens, against_revision
from shapeguard.jobs.session import Options
from shapeguard.report import json, markdown, text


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
    git_bisect: Annotated[bool, Option("--git-bisect", help="Use the exit codes of `git bisect run`.")] = False,
    form: shared.ReportFormatOption = ReportFormat.text,
) -> int:
    """Compare a revision with the goldens, or with another revision."""
    if base is not None and golden:
        raise UsageError("--base and --golden both name the old side. Give one of them.")
    if base is None and base_set:
        raise UsageError("--base-set applies to the revision that --base names. Add --base REV.")
    base_overrides = shared.parse_overrides("--base-set", base_set)
    with shared.open_session(options) as session:
        selection = session.selection(strict, layer, shared.plain(kind))
        revision = session.sources.resolve(rev)
        if base is None:
            result = against_goldens(session, configs or [], golden, revision, selection)
        else:
            old = session.sources.resolve(base)
            result = against_revision(session, configs or [], old, revision, selection, base_overrides)
    if form == "json":
        print(json.dump(json.diff(result)))
    else:
        print(markdown.diff(result) if form == "markdown" else text.diff(result, options.verbose))
    if options.verbose:
        shared.print_tracebacks((item.label, side) for item in result.comparisons for side in (item.before, item.after))
    return _git_verdict(result, seeks_failure=kind == "build") if git_bisect else _exit_code(result)


def _exit_code(result: Diff) -> int:
    if result.left_open:
        return Exit.UNFINISHED
    if result.having("changed", "new", "missing"):
        return Exit.FOUND
    return Exit.OK if result.having("same") else Exit.UNFINISHED


def _git_verdict(result: Diff, seeks_failure: bool) -> int:
    """A case that stops building cannot tell whether it has changed, unless that is the change sought."""
    if result.having("unfinished", "new", "missing"):
        return Exit.ABORT
    changed = result.having("changed")
    if any(seeks_failure or item.changes[0].kind != "build" for item in changed):
        return Exit.FOUND
    one_sided = result.left_open or any(item.builds_on_one_side for item in result.comparisons)
    return Exit.SKIP if one_sided or not result.having("same") else Exit.OK
