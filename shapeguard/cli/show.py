import enum
from typing import Annotated

from typer import Argument, Option

from shapeguard.cli import shared
from shapeguard.settings.options import Options

Format = enum.StrEnum("Format", ["text", "json", "html"])


def show(
    options: Options,
    config: Annotated[str, Argument(metavar="CONFIG", help="A config file, or builtin:PART.")],
    rev: shared.Rev = None,
    form: Annotated[Format, Option("--format", help="How to print the result.")] = Format.text,
) -> int:
    """Print a config's layers as a table, or draw them."""
    from shapeguard.cli import running
    from shapeguard.commands.record import build
    from shapeguard.report.formats import html, json, text

    with running.open_session(options) as session:
        builds = build(session, [config], rev)
    print(
        json.dump(json.show(builds)) if form == "json" else html.show(builds) if form == "html" else text.show(builds)
    )
    if options.verbose:
        running.print_tracebacks((case.label, outcome) for case, outcome in builds.outcomes.items())
    return builds.exit_code
