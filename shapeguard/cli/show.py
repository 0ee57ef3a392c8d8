from typing import Annotated

from typer import Argument

from shapeguard.cli.record import finish
from shapeguard.cli.shared import Format, FormatOption, Rev, open_session
from shapeguard.jobs.record import build
from shapeguard.jobs.session import Options
from shapeguard.report import json, text


def show(
    options: Options,
    config: Annotated[str, Argument(metavar="CONFIG", help="A config file, or builtin:PART.")],
    rev: Rev = None,
    form: FormatOption = Format.text,
) -> int:
    """Print a config's layers as a table."""
    with open_session(options) as session:
        builds = build(session, [config], rev)
    print(json.dump(json.show(builds)) if form == "json" else text.show(builds))
    return finish(builds, options)
