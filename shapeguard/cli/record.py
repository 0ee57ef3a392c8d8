from typing import Annotated

from typer import Option

from shapeguard.api import Options
from shapeguard.cli import shared
from shapeguard.cli.shared import Format
from shapeguard.report import json, text


def record(
    options: Options,
    configs: shared.Configs = None,
    rev: shared.Rev = None,
    golden: shared.Golden = None,
    prune: Annotated[bool, Option("--prune", help="Remove the goldens whose config is gone.")] = False,
    form: shared.FormatOption = Format.text,
) -> int:
    """Build every case at one revision, and write its golden."""
    with shared.open_guard(options) as guard:
        result = guard.record(configs or [], rev=rev, golden=golden, prune=prune)
    print(json.dump(json.recording(result)) if form == "json" else text.record(result, options.verbose))
    if options.verbose:
        shared.print_tracebacks((case.label, outcome) for case, outcome in result.builds.outcomes.items())
    return result.exit_code
