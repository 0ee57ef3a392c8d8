from typing import Annotated

from typer import Option

from shapeguard.cli import shared
from shapeguard.cli.shared import Format
from shapeguard.settings.options import Options


def record(
    options: Options,
    configs: shared.Configs = None,
    rev: shared.Rev = None,
    golden: shared.Golden = None,
    prune: Annotated[bool, Option("--prune", help="Remove the goldens whose config is gone.")] = False,
    form: shared.FormatOption = Format.text,
) -> int:
    """Build every case at one revision, and write its golden."""
    from shapeguard.cli import running
    from shapeguard.report.formats import json, text

    with running.open_guard(options) as guard:
        result = guard.record(configs or [], rev=rev, golden=golden, prune=prune)
    print(json.dump(json.recording(result)) if form == "json" else text.record(result, options.verbose))
    if options.verbose:
        running.print_tracebacks((case.label, outcome) for case, outcome in result.builds.outcomes.items())
    return result.exit_code
